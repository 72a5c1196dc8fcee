# One model writes instructions for another, which is scored on a task.
# For your own problems, give --dataset PATH with prompt and answer, and --data.val_fraction 0.2.
model:
  class_path: research.methods.OPRO
  init_args:
    pretrained: HuggingFaceTB/SmolLM2-360M-Instruct
    max_new_tokens: 32
data:
  source:
    class_path: research.sources.solutions.Solutions
    init_args:
      initial: ["", "Describe this."]
      problem:
        class_path: research.agents.problems.Instructions
        init_args:
          task: research.agents.games.Opinions
          scorer: google/flan-t5-small
          train_problems: 32
          max_new_tokens: 4
  steps: 8
trainer:
  log_every_n_steps: 1
run:
  threads: 0
score: {source: evaluation, metric: best_score, window: 0}
