# PPO with a small LSTM, on a task that needs memory. A perfect return is 48, and chance is 12.
model:
  class_path: research.methods.PPO
  init_args:
    hidden: [32]
    shared_torso: true
    recurrent: true
    core_size: 32
    sequence_steps: 32
    normalise_rewards: true
    gamma: 0.9
    gae_lambda: 0.8
    epochs: 4
    batch_size: 256
    learning_rate: 3e-3
data:
  env:
    id: research/CueRepeat-v0
  steps: 100_000
  num_envs: 16
  round_steps: 64
  warmup_fraction: 0
run:
  eval_episodes: 64
score:
  source: evaluation
  window: 0
