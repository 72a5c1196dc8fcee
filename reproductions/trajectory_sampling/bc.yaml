# Behaviour cloning on the steering demonstrations, with measurements of its gradient's variance.
model:
  class_path: measured_bc.MeasuredBC
  init_args:
    hidden: [64, 64]
    batch_size: 64
    learning_rate: 1e-3
    normalise_observations: false
data:
  collect: false
  steps: 2000  # updates
  round_steps: 20
run:
  eval_every: 100
trainer:
  log_every_n_steps: 100
score:
  source: evaluation
  metric: worst_task_success
  window: 0
