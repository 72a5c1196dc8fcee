# DreamerV3 on the control suite from state, scaled down for two cores. It needs the control extra.
# The paper's sizes, ratios and learning rate are in reproductions/dreamer/study.yaml.
model:
  class_path: research.methods.DreamerV3
  init_args:
    size: 1M
    batch_size: 16
    sequence_steps: 8
    horizon_steps: 10
    learning_rate: 2e-3
    square_decay: 0.99
    warmup_updates: 50
    entropy_weight: 0.01  # at this learning rate, 3e-4 lets the policy settle before the model has learned anything
data:
  env:
    id: cartpole_balance
    protocol: control_state
  steps: 8_000
  num_envs: 1
  round_steps: 4
  replay_ratio: 40
  warmup_fraction: 0
  capacity: 1_000_000
trainer:
  log_every_n_steps: 50
run:
  eval_episodes: 5
