format: 1
title: DQN (Mnih et al. 2015) and prioritized replay (Schaul et al. 2016)
define:
  nature_games: &nature_games [
    alien, amidar, assault, asterix, asteroids, atlantis, bank_heist, battle_zone, beam_rider, bowling, boxing,
    breakout, centipede, chopper_command, crazy_climber, demon_attack, double_dunk, enduro, fishing_derby,
    freeway, frostbite, gopher, gravitar, hero, ice_hockey, jamesbond, kangaroo, krull, kung_fu_master,
    montezuma_revenge, ms_pacman, name_this_game, pong, private_eye, qbert, riverraid, road_runner, robotank,
    seaquest, space_invaders, star_gunner, tennis, time_pilot, tutankham, up_n_down, venture, video_pinball,
    wizard_of_wor, zaxxon
    ]
  games: &games [
    alien, amidar, assault, asterix, asteroids, atlantis, bank_heist, battle_zone, beam_rider, berzerk, bowling,
    boxing, breakout, centipede, chopper_command, crazy_climber, defender, demon_attack, double_dunk, enduro,
    fishing_derby, freeway, frostbite, gopher, gravitar, hero, ice_hockey, jamesbond, kangaroo, krull,
    kung_fu_master, montezuma_revenge, ms_pacman, name_this_game, phoenix, pitfall, pong, private_eye, qbert,
    riverraid, road_runner, robotank, seaquest, skiing, solaris, space_invaders, star_gunner, surround, tennis,
    time_pilot, tutankham, up_n_down, venture, video_pinball, wizard_of_wor, yars_revenge, zaxxon
    ]
  tuned: &tuned
    model.double_q: true
    model.shared_bias: true
    model.target_period_updates: 7500
    model.epsilon_end: 0.01
    model.evaluation_epsilon: 0.01
    data.env.kwargs.evaluation_frames: 108_000
    run.eval_episodes: 100
  prioritized: &prioritized
    <<: *tuned
    model.learning_rate: 6.25e-5
    model.optimizer_epsilon: 6.103515625e-7  # 0.01 / (32² · 16)
tiers:
  cpu:
    cost: 12 minutes on two cores
    blocks:
      - config: dqn/cartpole
        seeds: 5
        seconds: 90
        variants:
          dqn: {}
      # Exploration ends early here, or its schedule would set the time to learn for every variant alike.
      - config: dqn/cartpole
        seeds: 5
        seconds: 20
        set: {steps: 1e5, model.epsilon_decay_fractions: [0, 0.1], data.warmup_fraction: 0.01}
        tasks:
          CartPole ablation: CartPole-v1
        variants:
          dqn: {}
          no target: {model.target_network: false}
          no replay: {data.capacity: 11}  # only the ten newest transitions
      # Long enough to tell whether it needs five times as many steps. The schedules keep their lengths.
      - config: dqn/cartpole
        seeds: 3
        seconds: 80
        set: {steps: 4e5, model.epsilon_decay_fractions: [0, 0.025], data.warmup_fraction: 0.0025}
        tasks:
          CartPole ablation: CartPole-v1
        variants:
          no replay for longer: {data.capacity: 11}
      - config: cliffwalk.yaml
        seeds: 10
        seconds: 3
        tasks:
          cliffwalk 4: {data.source.states: 4, data.capacity: 64}
          cliffwalk 6: {data.source.states: 6, data.capacity: 256}
          cliffwalk 8: {data.source.states: 8, data.capacity: 1024}
          cliffwalk 10: {data.source.states: 10, data.capacity: 4096}
        smoke: {data.capacity: 64}
        variants:
          uniform: {}
          proportional: {model.priorities: proportional}
          rank: {model.priorities: rank, model.priority_exponent: 0.7}
  published:
    cost: 0.6 core-hours for Acrobot, and 2.2 for MinAtar
    config: dqn/cartpole
    tasks: [Acrobot-v1]
    seconds: 130
    blocks:
      - seeds: 5
        variants:
          dqn: {}
      - seeds: 3
        variants:
          myopic: {model.gamma: 0}  # the broken control
      # The authors' curves use each agent's best step size, and not their script's default: see the README.
      - config: dqn/minatar
        tasks: [MinAtar/Breakout-v0]
        seeds: 5
        variants:
          dqn: {seconds: 1100, model.learning_rate: 2e-3}
          no replay:  # learns from each step once, from the first on
            seconds: 500
            model.learning_rate: 1e-3
            model.batch_size: 1
            model.epsilon_decay_fractions: [0, 0.2]
            data.capacity: 2  # the two rows of one transition
            data.warmup_fraction: 0
  paper:
    cost: 320 GPU-days (estimated)
    config: dqn/atari
    seeds: 3
    seconds: 40_000
    env: ALE/{Task}-v5
    references: ../atari_references.csv
    smoke: {steps: 80, data.capacity: 200, data.env.kwargs.evaluation_frames: 200, run.eval_episodes: 2}
    blocks:
      - tasks: *nature_games
        variants:
          nature: {}
      - tasks: *games
        variants:
          double: *tuned
          proportional: {<<: *prioritized, model.priorities: proportional}
          rank: {<<: *prioritized, model.priorities: rank, model.priority_exponent: 0.7, model.weight_exponent: 0.5}
