# DreamerV3 on the control suite from state, scaled down for two cores. It needs the control extra.
# The paper's sizes, ratios and learning rate are in reproductions/dreamer/study.yaml.
model:
  class_path: research.methods.DreamerV3
  init_args:
    size: 1M
    batch_size: 8
    sequence_steps: 16
    learning_rate: 1e-3
    warmup_updates: 50
data:
  env:
    id: cartpole_balance
    protocol: control_state
  steps: 8_000
  num_envs: 1
  round_steps: 4
  replay_ratio: 32
  warmup_fraction: 0
  capacity: 1_000_000
trainer:
  log_every_n_steps: 50
run:
  eval_episodes: 5
