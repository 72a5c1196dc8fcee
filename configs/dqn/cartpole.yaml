# DQN on CartPole, at the settings of CleanRL's published runs.
model:
  class_path: research.methods.DQN
  init_args:
    hidden: [120, 84]
    loss: squared
    learning_rate: 2.5e-4
    batch_size: 128
    target_period_updates: 50
    epsilon_decay_fractions: [0.0, 0.5]
data:
  env:
    id: CartPole-v1
  steps: 500_000
  num_envs: 1
  round_steps: 10
  updates_per_step: 0.1
  capacity: 10_000
  warmup_fraction: 0.02
trainer:
  log_every_n_steps: 200
score:
  source: training
  window: 0.1
