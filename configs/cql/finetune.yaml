# CQL online, after cql/offline: give --init-from, --dataset and --env. The dataset and new steps share one pool.
model:
  class_path: research.methods.CQL
  init_args:
    offline_share: null
data:
  env:
    id: HalfCheetah-v5
  steps: 250_000
  round_steps: 1
  updates_per_step: 1
  capacity: 1_000_000
  warmup_fraction: 0
trainer:
  log_every_n_steps: 1000
score:
  source: evaluation
  window: 0
