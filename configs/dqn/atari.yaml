# DQN as in Mnih et al. 2015. Replay takes 7.1 GB.
model:
  class_path: research.methods.DQN
  init_args:
    torso:
      class_path: research.nets.NatureCNN
      init_args: {hidden: []}
    head_hidden: 512
    batch_size: 32
    optimizer: rmsprop
    learning_rate: 2.5e-4
    optimizer_epsilon: 9.765625e-6  # 0.01 / 32², for a mean loss
    target_period_updates: 2500
    epsilon_end: 0.1
    epsilon_decay_fractions: [0.001, 0.021]  # a million steps, after the warm-up
    evaluation_epsilon: 0.05
data:
  env:
    id: ALE/Pong-v5
    protocol: atari_nature
  steps: 50_000_000
  round_steps: 4
  updates_per_step: 0.25
  capacity: 1_000_000
  warmup_fraction: 0.001
trainer:
  log_every_n_steps: 1000
run:
  threads: 0
  eval_episodes: 30
score:
  source: evaluation
  window: 0
