format: 1
title: R2D2 (Kapturowski et al. 2019)
define:
  games: &games [
    alien, amidar, assault, asterix, asteroids, atlantis, bank_heist, battle_zone, beam_rider, berzerk, bowling,
    boxing, breakout, centipede, chopper_command, crazy_climber, defender, demon_attack, double_dunk, enduro,
    fishing_derby, freeway, frostbite, gopher, gravitar, hero, ice_hockey, jamesbond, kangaroo, krull,
    kung_fu_master, montezuma_revenge, ms_pacman, name_this_game, phoenix, pitfall, pong, private_eye, qbert,
    riverraid, road_runner, robotank, seaquest, skiing, solaris, space_invaders, star_gunner, surround, tennis,
    time_pilot, tutankham, up_n_down, venture, video_pinball, wizard_of_wor, yars_revenge, zaxxon
    ]
tiers:
  quick:
    cost: 2 minutes on two cores
    config: r2d2/memory
    seeds: 4
    seconds: 14
    variants:
      stored state: {}
      zero state: {model.stored_state: false}
      feed-forward: {model.recurrent: false}
  cpu:
    cost: 32 minutes on two cores
    config: r2d2/memory
    baseline: zero
    curves: [discrepancy_first, discrepancy_last]
    blocks:
      - seeds: 5
        seconds: 18
        tasks:
          switch: research/CueSwitch-v0
          repeat: research/CueRepeat-v0
          popgym: {env: popgym-RepeatPreviousEasy-v0, model.feed_previous: true, model.gamma: 0.5, model.n_step: 1}
        variants: &four_starts
          zero: {model.stored_state: false}
          zero + burn-in: {model.stored_state: false, model.burn_in_steps: 4}
          stored: {}
          stored + burn-in: {model.burn_in_steps: 4}
      # On these two, an item is shorter than the memory that the task needs.
      - seeds: 8
        seconds: 35
        set: {model.learning_rate: 2e-3, eval-every: 5e3, eval-episodes: 32, score.window: 0.25}
        tasks:
          repeat first:
            env: popgym-RepeatFirstEasy-v0
            steps: 1.6e5
            data.env.wrappers: [research.envs.benchmarks.RewardSign]
            model.sequence_steps: 16
            model.overlap_steps: 8
            model.gamma: 0.5
            model.n_step: 1
          memory length: {env: bsuite/memory_len/5, steps: 6e4, model.sequence_steps: 4, model.overlap_steps: 2}
        variants: *four_starts
  published:
    cost: 20 core-minutes (estimated)
    config: r2d2/bsuite
    set:  # a run stops once it answers all 20 evaluation episodes, as DI-engine's do
      trainer.callbacks:
        - class_path: lightning.pytorch.callbacks.EarlyStopping
          init_args: {monitor: evaluation/return, mode: max, stopping_threshold: 0.99, patience: 1000}
    smoke: {steps: 1984, data.warmup_fraction: 0.5, model.batch_size: 4}
    seeds: 10
    variants:
      r2d2: {seconds: 45}
      feed-forward: {seconds: 15, model.recurrent: false}
  gpu:
    cost: 15 minutes on one H100 with 16 cores (estimated)
    config: r2d2/atari
    seeds: 3
    seconds: 300
    set: {data.env.kwargs.full_action_space: false, data.capacity: 2e6, eval-every: 2.5e5, eval-episodes: 16}
    smoke: &small_atari
      steps: 120
      data.num_envs: 2
      data.capacity: 400
      data.updates_per_step: 0.02
      data.env.kwargs.evaluation_frames: 200
      model.batch_size: 2
      run.eval_episodes: 2
      trainer.precision: 32-true
    variants:
      r2d2: {}
  paper:
    cost: 950 GPU-days (estimated), and 30 GB of replay a run
    config: r2d2/atari
    seeds: 3
    seconds: 480_000
    tasks: *games
    env: ALE/{Task}-v5
    references: ../atari_references.csv
    smoke: *small_atari
    set:
      steps: 9.375e9
      model.learning_rate: 1e-4
      model.optimizer_epsilon: 1e-3
      model.target_period_updates: 2500
      data.capacity: 4e6
      data.refresh_steps: 400
      data.updates_per_step: 7.512e-5  # 5 updates a second, beside 256 actors at 260 steps a second
      data.warmup_fraction: 2.133e-5  # 5,000 items
      trainer.precision: 32-true
      eval-every: 1e8
    variants:
      r2d2: {}
