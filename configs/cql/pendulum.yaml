# Conservative Q-learning with small networks on a --dataset, evaluated on Pendulum.
model:
  class_path: research.methods.CQL
  init_args:
    hidden: [64, 64]
    critic_hidden: null
    action_samples: 4
    gamma: 0.98
    reward_scale: 0.1
    batch_size: 64
    learning_rate: 3e-3
    actor_learning_rate: 3e-3
    target_rate: 0.02
    initial_temperature: 0.1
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
