# A small local model proposes tours of ten cities. gap_percent compares the best with the exact optimum.
model:
  class_path: research.methods.OPRO
  init_args:
    pretrained: HuggingFaceTB/SmolLM2-360M-Instruct
    history_size: 10
    max_new_tokens: 48  # an endpoint's model may reason first, and needs about 1024
data:
  source:
    class_path: research.sources.solutions.Solutions
    init_args: {problem: research.agents.problems.TravellingSalesman}
  steps: 15
trainer:
  log_every_n_steps: 1
run:
  threads: 0
score: {source: evaluation, metric: best_score, window: 0}
