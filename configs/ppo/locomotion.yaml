# A quadruped learns to follow velocity commands on flat ground, in about a minute on a CPU.
# After Rudin et al. (2021), with fewer robots and a gait's clock. docs/locomotion.md explains the settings.
model:
  class_path: research.methods.PPO
  init_args:
    hidden: [64, 64]
    activation: relu
    rescale_actions: false
    initial_log_std: -0.7
    normalise_observations: true
    normalise_rewards: true
    gamma: 0.95
    gae_lambda: 0.8
    clip_value: false
    epochs: 2
    batch_size: 1024
    learning_rate: 1e-3
    adaptive_learning_rate: true
    kl_target: 0.03
    entropy_weight: 0
    value_weight: 2  # of half the squared error
    max_grad_norm: 1
data:
  env:
    id: research/Quadruped-v0
    kwargs:
      commands: {forward: 1.2, lateral: 0.5, yaw: 1, seconds: 4}
      clock_hz: 2.5
      rewards:
        linear_tracking: 4
        yaw_tracking: 2
        trot: 1.5
        foot_lift: 2.5
        vertical_speed: -2
        roll_pitch_rate: -0.05
        torque: -2.0e-4
        joint_acceleration: -2.5e-7
        action_rate: -0.01
        collisions: -1
        tilt: -5
        base_height: -30
        joint_limits: -10
        termination: -50
    info_keys: [tracking_error, yaw_error, fell, mastered_area, cost_of_transport, diverged]
  steps: 900_000
  num_envs: 256
  round_steps: 16
  warmup_fraction: 0
run:
  eval_episodes: 15  # each trial of the grid once
trainer:
  log_every_n_steps: 40  # the last update of every fifth round
score:
  source: evaluation
  metric: mastered_area
  window: 0
