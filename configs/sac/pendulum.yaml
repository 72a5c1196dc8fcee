# SAC with small networks, which swings Pendulum up in half a minute on one core.
model:
  class_path: research.methods.SAC
  init_args:
    hidden: [64, 64]
    batch_size: 128
    learning_rate: 3e-3
    target_rate: 0.02
data:
  env:
    id: Pendulum-v1
  steps: 4_000
  round_steps: 4
  updates_per_step: 1
  capacity: 1_000_000
  warmup_fraction: 0.05
trainer:
  log_every_n_steps: 200
score:
  source: evaluation
  window: 0
