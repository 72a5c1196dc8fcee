# distilgpt2 learns to search the right field, and then to answer from it. It is scored on people it never met.
# As it stands it plays the task, and --data.source.log PATH keeps the episodes. With --dataset PATH it learns from those.
model:
  class_path: research.methods.LoggedPolicyGradient
  init_args:
    pretrained: distilbert/distilgpt2
    chat_template: "{% for message in messages %}{{ message.content }}{% endfor %}"  # a base model reads plain text
    top_blocks: 1
    max_new_tokens: 1
    temperature: 0.7
    batch_size: 16
    learning_rate: 3e-4
    answers_at_once: 256
data:
  source:
    class_path: research.sources.attempts.Attempts
    init_args: {task: research.agents.games.LookUp, test_repeats: 8}
  steps: 16
  round_steps: 1
trainer:
  log_every_n_steps: 1
score: {source: evaluation, metric: reward, window: 0}
