# The budget counts updates, and a run stops once its values are right.
model:
  class_path: cliffwalk.LinearQ
data:
  source:
    class_path: cliffwalk.EverySequence
    init_args: {states: 8}
  steps: 400_000
  round_steps: 10
  capacity: 1024
trainer:
  accelerator: cpu
  log_every_n_steps: 1000
score:
  source: summary
  metric: updates
