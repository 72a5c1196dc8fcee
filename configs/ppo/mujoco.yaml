# PPO for continuous control, at the settings of OpenAI Baselines and CleanRL.
# Unlike them, it bootstraps at time limits and stretches its actions onto their bounds.
model:
  class_path: research.methods.PPO
  init_args:
    normalise_observations: true
    normalise_rewards: true
    epochs: 10
    batch_size: 64
    learning_rate: 3e-4
    clip: 0.2
    entropy_weight: 0
data:
  env:
    id: HalfCheetah-v5
  steps: 1_000_000
  num_envs: 1
  round_steps: 2048
  warmup_fraction: 0
trainer:
  log_every_n_steps: 320  # each round's last update
score:
  source: training
  last: 100
