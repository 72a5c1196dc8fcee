# RLPD with small networks, which learns Pendulum from --dataset in under a minute on one core.
model:
  class_path: research.methods.RLPD
  init_args:
    hidden: [64, 64]
    critics: 4
    actor_period_updates: 4
    batch_size: 64
    learning_rate: 3e-3
    gamma: 0.98
    reward_scale: 0.1  # under LayerNorm, small critics take long to reach large values
    target_rate: 0.05
    entropy_backup: false
    initial_temperature: 0.1
data:
  env:
    id: Pendulum-v1
  steps: 2_000
  round_steps: 4
  updates_per_step: 4
  capacity: 1_000_000
  warmup_fraction: 0.05
trainer:
  log_every_n_steps: 100  # a multiple of actor_period_updates, or the actor's metrics are missed
score:
  source: evaluation
  window: 0
