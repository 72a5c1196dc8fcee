format: 1
title: Shaped rewards and curricula for locomotion (Rudin et al. 2021; Margolis et al. 2022)
define:
  wide: &wide
    data.env.kwargs.commands.forward: 4
    data.env.kwargs.commands.lateral: 0
    data.env.kwargs.commands.yaw: 5
    data.env.kwargs.evaluation_grid.forward: [-3, -2.5, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.5, 3]
    data.env.kwargs.evaluation_grid.yaw: [-4, -3, -2, -1, 0, 1, 2, 3, 4]
    data.env.kwargs.evaluation_grid.seconds: 5
    run.eval_episodes: 117
  # Commands last 4 s and not 10, so more of each goes on changing speed, and the papers' 0.8 would be harder.
  lenient: &lenient {data.env.kwargs.commands.curriculum_options: {thresholds: [0.7, 0.5]}}
  as_in_the_paper: &as_in_the_paper
    steps: 147_456_000  # 1,500 iterations
    data.num_envs: 4096
    data.round_steps: 24
    data.env.kwargs.clock_hz: null
    data.env.kwargs.robot: {stiffness: 20, damping: 0.5, physics_seconds: 0.005}
    data.env.kwargs.commands.seconds: 10
    model.hidden: [512, 256, 128]
    model.activation: elu
    model.orthogonal_init: false
    model.initial_log_std: 0
    model.normalise_observations: false
    model.normalise_rewards: false
    model.gamma: 0.99
    model.gae_lambda: 0.95
    model.clip_value: true
    model.epochs: 5
    model.batch_size: 24576
    model.kl_target: 0.01
    model.entropy_weight: 0.01
    run.eval_every: 10_000_000
    trainer.log_every_n_steps: 20
  terms: &terms
    {linear_tracking: 1, yaw_tracking: 0.5, vertical_speed: -2, roll_pitch_rate: -0.05, torque: -2.0e-4,
     joint_acceleration: -2.5e-7, action_rate: -0.01, collisions: -1, air_time: 1, joint_limits: -10}
smoke:
  {steps: 256, data.num_envs: 8, data.round_steps: 8, model.batch_size: 32, model.epochs: 1, run.eval_episodes: 10,
   data.env.kwargs.episode_seconds: 0.2, data.env.kwargs.evaluation_grid.seconds: 0.2,
   data.env.kwargs.terrain_levels: 2}
tiers:
  cpu:
    cost: 11 minutes on two cores
    config: ppo/locomotion
    set: {data.env.kwargs.threads: 1, trainer.log_every_n_steps: 8}
    curves: [curriculum/open_share]
    blocks:
      - tasks: {flat: {run.eval_every: 225_000}}
        seconds: 70
        variants:
          shaped: {}
          no gait terms:
            data.env.kwargs.rewards.trot: 0
            data.env.kwargs.rewards.foot_lift: 0
            data.env.kwargs.rewards.air_time: 1
          tracking alone: {data.env.kwargs.rewards: {linear_tracking: 4, yaw_tracking: 2}}
          sparse: {data.env.kwargs.rewards: {on_target: 1}}
          no bootstrapping: {model.bootstrap_time_limits: false}
      - tasks: {wide commands: {<<: *wide, run.eval_every: 450_000}}
        seconds: 70
        variants:
          uniform: {}
          box: {<<: *lenient, data.env.kwargs.commands.curriculum: box}
          grid: {<<: *lenient, data.env.kwargs.commands.curriculum: grid}
  gpu:
    cost: 30 minutes on one GPU with 16 cores (estimated)
    config: ppo/terrain
    tasks: {terrain: {run.eval_every: 3e6}}
    seconds: 300
    curves: [curriculum/terrain_level]
    variants:
      curriculum: {}
      no curriculum: {data.env.kwargs.terrain_curriculum: false}
  paper:
    cost: 15 hours on one GPU with 16 cores (estimated)
    set: *as_in_the_paper
    seconds: 3000
    curves: [curriculum/terrain_level, curriculum/open_share]
    blocks:
      - config: ppo/terrain
        tasks:
          terrain:
            data.env.kwargs.rewards: *terms
            data.env.kwargs.highest_start_level: 5
            data.env.kwargs.commands.lateral: 1
        variants:
          curriculum: {}
          no curriculum: {data.env.kwargs.terrain_curriculum: false}
          no bootstrapping: {model.bootstrap_time_limits: false}
      - config: ppo/locomotion
        tasks:
          wide commands: {<<: *wide, data.env.kwargs.rewards: {<<: *terms, tilt: -5, base_height: -30}}
        variants:
          uniform: {}
          box: {data.env.kwargs.commands.curriculum: box}
          grid: {data.env.kwargs.commands.curriculum: grid}
