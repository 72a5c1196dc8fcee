# Behaviour cloning on any --dataset, at CORL's settings. It needs no environment; --env adds evaluation in one.
model:
  class_path: research.methods.BC
data:
  collect: false
  steps: 1_000_000  # updates
  round_steps: 100
trainer:
  log_every_n_steps: 100
score:
  source: metrics
  metric: loss
