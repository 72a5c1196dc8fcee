format: 1
title: DreamerV3 (Hafner et al. 2023)
define:
  from_state: &from_state [
    acrobot_swingup, ball_in_cup_catch, cartpole_balance, cartpole_balance_sparse, cartpole_swingup,
    cartpole_swingup_sparse, cheetah_run, finger_spin, finger_turn_easy, finger_turn_hard, hopper_hop, hopper_stand,
    pendulum_swingup, reacher_easy, reacher_hard, walker_run, walker_stand, walker_walk
    ]
  from_pixels: &from_pixels [
    acrobot_swingup, ball_in_cup_catch, cartpole_balance, cartpole_balance_sparse, cartpole_swingup,
    cartpole_swingup_sparse, cheetah_run, finger_spin, finger_turn_easy, finger_turn_hard, hopper_hop, hopper_stand,
    pendulum_swingup, quadruped_run, quadruped_walk, reacher_easy, reacher_hard, walker_run, walker_stand, walker_walk
    ]
  games: &games [
    alien, amidar, assault, asterix, bank_heist, battle_zone, boxing, breakout, chopper_command, crazy_climber,
    demon_attack, freeway, frostbite, gopher, hero, jamesbond, kangaroo, krull, kung_fu_master, ms_pacman, pong,
    private_eye, qbert, road_runner, seaquest, up_n_down
    ]
  # The curves from state were made with 4 environments. With more, the episodes that end in a window are older.
  state: &state {data.env.protocol: control_state, data.num_envs: 4}
  # The broken control makes one update for every 64 that it should.
  starved: &starved {data.replay_ratio: 8}
  tiny: &tiny
    {steps: 64, model.size: debug, model.batch_size: 2, model.sequence_steps: 4, model.horizon_steps: 2,
     data.num_envs: 1, data.replay_ratio: 1, data.capacity: 100, trainer.precision: 32-true, run.compile: false,
     run.threads: 1}
tiers:
  cpu:
    cost: 6 minutes on two cores
    set: {steps: 5000, score.window: 0.2}
    tasks: [Pendulum-v1]
    seeds: 4
    baseline: PPO
    blocks:
      - config: dreamer/proprio
        set: {model.size: debug, model.entropy_weight: 3e-4, data.replay_ratio: 32}
        seconds: 65
        smoke: *tiny
        variants:
          reinforce: {}
          dynamics: {model.actor_gradient: dynamics, seconds: 110}
      - config: ppo/mujoco
        set: {score.last: null}
        seconds: 5
        smoke: {steps: 512, data.round_steps: 64, model.epochs: 2}
        variants:
          PPO: {}
          tuned PPO: {model.learning_rate: 1.28e-3, model.gamma: 0.95, model.epochs: 20, data.round_steps: 512}
      - config: sac/pendulum
        set: {score.source: training}
        seconds: 20
        smoke: {steps: 64}
        variants:
          SAC: {}
  published:
    cost: 5 core-hours
    seeds: 5
    smoke: *tiny
    blocks:
      - config: dreamer/vision
        set:
          {<<: *state, steps: 15_000, score.window: 0.3333, model.size: 1M, trainer.precision: 32-true, run.threads: 1}
        tasks: [cartpole_swingup]
        variants:
          dreamer: {seconds: 3400}
          starved: {<<: *starved, seconds: 120}
      - config: dreamer/proprio
        set: {steps: 4000, score.window: 0.2, model.size: debug, model.entropy_weight: 3e-3, data.replay_ratio: 32}
        tasks:
          MiniGrid from pixels:
            env: MiniGrid-Empty-Random-6x6-v0
            data.env.wrappers:  # the agent sees its own view, drawn at 28 × 28
              - {class_path: minigrid.wrappers.RGBImgPartialObsWrapper, init_args: {tile_size: 4}}
              - minigrid.wrappers.ImgObsWrapper
        seconds: 130
        variants:
          from pixels: {}
  gpu:
    cost: 5 GPU-hours (estimated)
    config: dreamer/vision
    set: {<<: *state, steps: 25_000, score.window: 0.2}
    tasks: [cartpole_swingup, walker_walk]
    seeds: 5
    seconds: 400
    references: references.csv
    smoke: *tiny
    variants:
      dreamer: {}
      no KL balance or free bits: {model.representation_weight: 1, model.free_nats: 0}
      no return scaling: {model.return_scaling: false}
      no two-hot: {model.two_hot: false}
      starved: {<<: *starved, seconds: 120}
  paper:
    cost: 470 GPU-hours (estimated)
    seeds: 5
    references: references.csv
    smoke: *tiny
    blocks:
      - config: dreamer/vision
        set: {<<: *state, steps: 250_000, score.window: 0.06}
        tasks: *from_state
        seconds: 2700
        variants:
          from state: {}
      - config: dreamer/vision
        set: {score.window: 0.03}
        tasks: *from_pixels
        seconds: 10_000
        variants:
          from pixels: {}
      - config: dreamer/atari100k
        tasks: *games
        env: ALE/{Task}-v5
        seconds: 3400
        variants:
          Atari100k: {}
