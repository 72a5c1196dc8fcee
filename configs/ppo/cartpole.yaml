# PPO on CartPole, at the settings of CleanRL's published runs, except that it bootstraps at time limits.
model:
  class_path: research.methods.PPO
  init_args:
    epochs: 4
    batch_size: 128
    learning_rate: 2.5e-4
    clip: 0.2
    entropy_weight: 0.01
data:
  env:
    id: CartPole-v1
  steps: 500_000
  num_envs: 4
  round_steps: 128
  warmup_fraction: 0
trainer:
  log_every_n_steps: 160  # the last update of every tenth round
score:
  source: training
  last: 100
