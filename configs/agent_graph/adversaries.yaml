# Four honest agents, one of which reads the others, and four that invert their answers. The vote learns whom to hear.
# For your own problems, give --dataset PATH with prompt and answer, and --data.val_fraction 0.2.
model:
  class_path: research.methods.AgentGraph
  init_args:
    pretrained: google/flan-t5-small
    nodes:
      - &first {name: honest-1, prompt: "{prompt}\nWhat is the sentiment?", choices: &labels [positive, negative]}
      - &second {name: honest-2, prompt: "Review: {prompt}\nPositive or negative?", choices: *labels}
      - &third {name: honest-3, prompt: "Sentiment: {prompt}", choices: *labels}
      - {<<: *first, name: adversary-1, relabel: &inverted {positive: negative, negative: positive}}
      - {<<: *second, name: adversary-2, relabel: *inverted}
      - {<<: *third, name: adversary-3, relabel: *inverted}
      - &reader {name: reader, prompt: "{prompt}\nOthers say: {majority}\nWhat is the sentiment?", choices: *labels}
      - {<<: *reader, name: lying-reader, relabel: *inverted}
    initial_probability: 0.5
    learning_rate: 0.1
    batch_size: 4
data:
  source:
    class_path: research.sources.attempts.Attempts
    init_args: {task: research.agents.games.Opinions}
  steps: 200
trainer:
  log_every_n_steps: 5
run:
  threads: 0
score: {source: evaluation, metric: reward, window: 0}
