format: 1
title: Proximal policy optimisation (Schulman et al. 2017)
define:
  games: &games [
    alien, amidar, assault, asterix, asteroids, atlantis, bank_heist, battle_zone, beam_rider, bowling, boxing,
    breakout, centipede, chopper_command, crazy_climber, demon_attack, double_dunk, enduro, fishing_derby, freeway,
    frostbite, gopher, gravitar, ice_hockey, jamesbond, kangaroo, krull, kung_fu_master, montezuma_revenge,
    ms_pacman, name_this_game, pitfall, pong, private_eye, qbert, riverraid, road_runner, robotank, seaquest,
    space_invaders, star_gunner, tennis, time_pilot, tutankham, up_n_down, venture, video_pinball, wizard_of_wor,
    zaxxon
    ]
  as_in_the_paper: &as_in_the_paper
    {model.clip_value: false, model.anneal_learning_rate: false, model.max_grad_norm: null}
  small_rollout: &small_rollout {steps: 512, data.round_steps: 64, model.batch_size: 64, model.epochs: 2}
  short_games: &short_games
    {steps: 256, data.round_steps: 16, model.batch_size: 64, model.epochs: 1, data.env.kwargs.training_frames: 100,
     data.env.kwargs.evaluation_frames: 100, run.eval_episodes: 2}
# The published runs end all future reward at a time limit, and leave actions unscaled.
set: {model.bootstrap_time_limits: false, model.rescale_actions: false}
tiers:
  cpu:
    cost: 18 minutes on two cores
    smoke: *small_rollout
    blocks:
      - config: ppo/cartpole
        seeds: 5
        seconds: 50
        variants:
          clipped: {}
      - config: ppo/mujoco
        seeds: 4
        seconds: 300
        variants:
          clipped: {}
      - config: ppo/mujoco
        set: {<<: *as_in_the_paper, steps: 2.5e5}
        seeds: 4
        seconds: 75
        tasks:
          HalfCheetah ablation: HalfCheetah-v5
        variants:
          clipped: {}
          unclipped: {model.objective: unclipped}
  published:
    cost: 9 core-hours
    references: baselines.csv
    smoke: *small_rollout
    blocks:
      - config: ppo/mujoco
        seeds: 5
        seconds: 300
        tasks: &seven [HalfCheetah-v4, Hopper-v4, InvertedDoublePendulum-v4, InvertedPendulum-v4,
                       Reacher-v4, Swimmer-v4, Walker2d-v4]
        variants:
          reference: {}
      # The broken control makes one update a round, where it should make 320.
      - config: ppo/mujoco
        seeds: 3
        seconds: 100
        tasks: *seven
        variants:
          starved: {model.epochs: 1, model.batch_size: 2048, data.num_envs: 16, data.round_steps: 128}
      # These tasks have names of their own, so that --tasks can run and publish them apart from those above.
      - config: ppo/mujoco
        set: *as_in_the_paper
        seeds: 3
        seconds: 300
        tasks:
          HalfCheetah ablation: HalfCheetah-v4
          Hopper ablation: Hopper-v4
          InvertedDoublePendulum ablation: InvertedDoublePendulum-v4
          InvertedPendulum ablation: InvertedPendulum-v4
          Reacher ablation: Reacher-v4
          Swimmer ablation: Swimmer-v4
          Walker2d ablation: Walker2d-v4
        variants:
          clip 0.2: {}
          unclipped: {model.objective: unclipped}
      - config: ppo/cartpole
        seeds: 5
        seconds: 70
        tasks: [Acrobot-v1]
        variants:
          clipped: {}
      - config: ppo/cartpole
        seeds: 3
        seconds: 70
        tasks: [Acrobot-v1]
        variants:
          myopic: {model.gamma: 0}  # the broken control
      # No claim rests on this run. CleanRL anneals over 10M steps, so its learning rate falls little in the first 1.8M.
      - config: ppo/atari
        set: {steps: 1.8e6, model.anneal_learning_rate: false, trainer.precision: bf16-mixed, run.threads: 1}
        seeds: 1
        seconds: 5400
        tasks: {Pong demonstration: ALE/Pong-v5}
        smoke: *short_games
        variants:
          clipped: {}
  gpu:
    cost: 21 GPU-minutes (estimated)
    config: ppo/atari
    set: {steps: 3e6}
    seeds: 3
    seconds: 420
    tasks: {pong: ALE/Pong-v5}
    smoke: *short_games
    variants:
      clipped: {}
  paper:
    cost: 20 core-hours and 57 GPU-hours (estimated)
    seeds: 3
    baseline: clip 0.2
    references: references.csv
    blocks:
      - config: ppo/mujoco
        set: {<<: *as_in_the_paper, trainer.accelerator: cpu}
        seconds: 300
        tasks: [HalfCheetah-v5, Hopper-v5, InvertedDoublePendulum-v5, InvertedPendulum-v5,
                Reacher-v5, Swimmer-v5, Walker2d-v5]
        smoke: *small_rollout
        variants:
          unclipped: {model.objective: unclipped}
          clip 0.1: {model.clip: 0.1}
          clip 0.2: {model.clip: 0.2}
          clip 0.3: {model.clip: 0.3}
          adaptive KL 0.003: {model.objective: adaptive_kl, model.kl_target: 0.003}
          adaptive KL 0.01: {model.objective: adaptive_kl, model.kl_target: 0.01}
          adaptive KL 0.03: {model.objective: adaptive_kl, model.kl_target: 0.03}
          fixed KL 0.3: {model.objective: fixed_kl, model.kl_weight: 0.3}
          fixed KL 1: {model.objective: fixed_kl, model.kl_weight: 1}
          fixed KL 3: {model.objective: fixed_kl, model.kl_weight: 3}
          fixed KL 10: {model.objective: fixed_kl, model.kl_weight: 10}
      - config: ppo/atari
        seconds: 1400
        tasks: *games
        env: ALE/{Task}-v5
        smoke: *short_games
        variants:
          # The paper's c₁ of 1 weighs a squared error that is not halved.
          atari: {model.epochs: 3, model.anneal_clip: true, model.clip_value: false, model.value_weight: 2}
