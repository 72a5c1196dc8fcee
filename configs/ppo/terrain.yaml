# The quadruped on slopes, stairs and obstacles, with a height scan and the terrain curriculum.
# It wants many cores and a GPU. docs/locomotion.md explains the settings.
model:
  class_path: research.methods.PPO
  init_args:
    hidden: [256, 128]
    activation: elu
    rescale_actions: false
    initial_log_std: -0.7
    normalise_observations: true
    normalise_rewards: true
    gamma: 0.98
    gae_lambda: 0.9
    clip_value: false
    epochs: 4
    batch_size: 6144
    learning_rate: 1e-3
    adaptive_learning_rate: true
    kl_target: 0.02
    entropy_weight: 0.002
    value_weight: 2  # of half the squared error
    max_grad_norm: 1
data:
  env:
    id: research/Quadruped-v0
    kwargs:
      terrains: {slope_up: 0.05, slope_down: 0.05, rough: 0.1, stairs_up: 0.35, stairs_down: 0.25, obstacles: 0.2}
      highest_start_level: 2
      commands: {forward: 1, lateral: 0.5, yaw: 1, seconds: 20, heading: true}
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
        tilt: -1
        base_height: -10
        joint_limits: -10
        termination: -50
      evaluation_grid:
        forward: [0.75]
        yaw: [0]
        terrains: {stairs_up: [0, 0.2, 0.4, 0.6, 0.8], stairs_down: [0, 0.2, 0.4, 0.6, 0.8]}
    info_keys: [
      crossed, tracking_error, fell, cost_of_transport, diverged,
      crossed_stairs_up_0, crossed_stairs_up_20, crossed_stairs_up_40, crossed_stairs_up_60, crossed_stairs_up_80,
      crossed_stairs_down_0, crossed_stairs_down_20, crossed_stairs_down_40, crossed_stairs_down_60,
      crossed_stairs_down_80
      ]
  steps: 12_000_000
  num_envs: 1024
  round_steps: 24
  warmup_fraction: 0
run:
  eval_episodes: 160  # each of the grid's trials 16 times
trainer:
  log_every_n_steps: 80  # the last update of every fifth round
score:
  source: evaluation
  metric: crossed
  window: 0
