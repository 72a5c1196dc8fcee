# A small local model searches for the w and b of a line, from nothing but its past guesses and their losses.
# For your own problem: --data.source.problem module.Name
model:
  class_path: research.methods.OPRO
  init_args:
    pretrained: HuggingFaceTB/SmolLM2-360M-Instruct
    history_size: 8
    max_new_tokens: 32  # an endpoint's model may reason first, and needs about 1024
data:
  source:
    class_path: research.sources.solutions.Solutions
    init_args: {problem: research.agents.problems.LinearRegression}
  steps: 15
trainer:
  log_every_n_steps: 1
run:
  threads: 0
score: {source: evaluation, metric: best_score, window: 0}
