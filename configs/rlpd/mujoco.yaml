# RLPD at its paper's settings for locomotion. It needs --dataset, and a GPU to be quick.
model:
  class_path: research.methods.RLPD
  init_args:
    actor_period_updates: 20
data:
  env:
    id: HalfCheetah-v5
  steps: 250_000
  round_steps: 1
  updates_per_step: 20
  capacity: 1_000_000
  warmup_fraction: 0.02
run:
  eval_every: 5000
trainer:
  log_every_n_steps: 10_000  # a multiple of actor_period_updates, or the actor's metrics are missed
score:
  source: evaluation
  window: 0
