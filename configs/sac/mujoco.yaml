# SAC for continuous control, at its paper's settings.
model:
  class_path: research.methods.SAC
data:
  env:
    id: HalfCheetah-v5
  steps: 1_000_000
  round_steps: 1
  updates_per_step: 1
  capacity: 1_000_000
  warmup_fraction: 0.005
trainer:
  log_every_n_steps: 1000
score:
  source: training
  last: 100
