# Implicit Q-learning with small networks on a --dataset, evaluated on Pendulum.
model:
  class_path: research.methods.IQL
  init_args:
    hidden: [64, 64]
    batch_size: 128
    learning_rate: 3e-3
    target_rate: 0.02
    reward_scale: 0.1
data:
  env:
    id: Pendulum-v1
  collect: false
  steps: 3_000  # updates
  round_steps: 100
trainer:
  log_every_n_steps: 100
score:
  source: evaluation
  window: 0
