format: 1
title: Online reinforcement learning with prior data (Ball et al. 2023)
define:
  sac_critics: &sac_critics {model.critics: 2, model.target_critics: 2, model.actor_value: min, model.layer_norm: false}
  plain_sac: &plain_sac {<<: *sac_critics, model.actor_period_updates: 1, data.updates_per_step: 1}
  from_scratch: &from_scratch {<<: *plain_sac, model.offline_share: 0}
  prefilled: &prefilled {<<: *plain_sac, model.offline_share: null}
  small: &small {steps: 8, model.hidden: [16], model.batch_size: 16, trainer.log_every_n_steps: 20}
tiers:
  cpu:
    cost: 9 minutes on two cores
    config: rlpd/pendulum
    seeds: 8
    set: {steps: 1000, eval_every: 100, score.window: 1}
    smoke: {steps: 100, eval_every: 50}
    blocks:
      - tasks:
          pendulum: {dataset: "{data}/pendulum"}
        variants:
          rlpd: {seconds: 20}
          sac: {<<: *from_scratch, seconds: 8}
          prefilled sac: {<<: *prefilled, seconds: 8}
          rlpd without data: {model.offline_share: 0, seconds: 20}
      - set: {model.reward_scale: 1, model.reward_shift: -1, model.gamma: 0.97, model.target_critics: 1}
        tasks:
          maze: &maze {env: research/PointMaze-v0, dataset: "{data}/maze"}
        variants:
          rlpd: {seconds: 20}
          sac: {<<: *from_scratch, seconds: 8}
          prefilled sac: {<<: *prefilled, seconds: 8}
          rlpd without LayerNorm: {model.layer_norm: false, seconds: 18}
      - set:
          model.reward_scale: 1
          model.initial_temperature: 0.02
          model.target_critics: 1
          model.actor_period_updates: 2
          data.updates_per_step: 2
        tasks:
          unshifted maze: *maze
        variants:
          rlpd: {seconds: 13}
          rlpd without LayerNorm: {model.layer_norm: false, seconds: 12}
  published:
    cost: 2.6 core-hours
    config: sac/mujoco
    set: {eval_every: 5000, score.source: evaluation, score.last: null, score.window: 0}
    tasks:  # each begins with 10,000 random steps
      HalfCheetah-v4: {env: HalfCheetah-v4, steps: 1e5, data.warmup_fraction: 0.1}
      InvertedDoublePendulum-v4: {env: InvertedDoublePendulum-v4, steps: 25_000, data.warmup_fraction: 0.4}
      Reacher-v4: {env: Reacher-v4, steps: 25_000, data.warmup_fraction: 0.4}
    smoke: *small
    blocks:
      - seeds: 5
        seconds: 500
        variants:
          sac: {}
      - seeds: 3
        seconds: 100
        variants:
          starved: {data.updates_per_step: 0.1}  # the broken control makes a tenth of the updates
      # Every variant here makes 10 updates of its critics, and one of its actor, for each step.
      - config: rlpd/mujoco
        seeds: 5
        tasks:
          HalfCheetah with data: {env: HalfCheetah-v5, dataset: "{data}/cheetah"}
        set:
          {steps: 8000, eval_every: 1000, score.window: 1, run.eval_episodes: 5, data.warmup_fraction: 0.0625,
           data.updates_per_step: 10, model.actor_period_updates: 10, model.hidden: [64, 64], model.batch_size: 128,
           model.learning_rate: 1e-3}
        variants:
          RLPD: {seconds: 170}
          no symmetric sampling: {model.offline_share: null, seconds: 170}
          no LayerNorm: {model.layer_norm: false, seconds: 140}
          no ensemble: {model.critics: 2, seconds: 100}
          SAC with the data: {<<: *sac_critics, model.offline_share: null, seconds: 90}
          SAC without it: {<<: *sac_critics, model.offline_share: 0, seconds: 90}
  gpu:
    cost: 100 GPU-minutes (estimated)
    config: rlpd/mujoco
    seeds: 3
    set: {dataset: "{data}/halfcheetah", steps: 50_000, eval_every: 5000}
    smoke: *small
    variants:
      rlpd: {data.warmup_fraction: 0.1, seconds: 360}
      sac: {<<: *from_scratch, data.warmup_fraction: 0.1, seconds: 120}
      prefilled sac: {<<: *prefilled, data.warmup_fraction: 0.1, seconds: 120}
      prefilled rlpd: {model.offline_share: null, data.warmup_fraction: 0.1, seconds: 360}
      fine-tuned iql: {config: iql/finetune, init_from: "{data}/iql", seconds: 120}
      rlpd with KL: {model.kl_budget: 1, data.warmup_fraction: 0.1, seconds: 360}
      rlpd with relaxing KL:
        {model.kl_budget: 1, model.kl_half_life_fraction: 0.1, data.warmup_fraction: 0.1, seconds: 360}
  paper:
    cost: 200 GPU-hours (estimated)
    config: rlpd/mujoco
    seeds: 10
    references: references.csv
    smoke: *small
    blocks:
      - tasks:
          halfcheetah-random: {env: HalfCheetah-v5, dataset: "{data}/halfcheetah_random-v2.hdf5"}
          halfcheetah-medium: {env: HalfCheetah-v5, dataset: "{data}/halfcheetah_medium-v2.hdf5"}
          halfcheetah-medium-replay: {env: HalfCheetah-v5, dataset: "{data}/halfcheetah_medium_replay-v2.hdf5"}
          halfcheetah-medium-expert: {env: HalfCheetah-v5, dataset: "{data}/halfcheetah_medium_expert-v2.hdf5"}
          hopper-random: {env: Hopper-v5, dataset: "{data}/hopper_random-v2.hdf5"}
          hopper-medium: {env: Hopper-v5, dataset: "{data}/hopper_medium-v2.hdf5"}
          hopper-medium-replay: {env: Hopper-v5, dataset: "{data}/hopper_medium_replay-v2.hdf5"}
          hopper-medium-expert: {env: Hopper-v5, dataset: "{data}/hopper_medium_expert-v2.hdf5"}
          walker2d-random: {env: Walker2d-v5, dataset: "{data}/walker2d_random-v2.hdf5"}
          walker2d-medium: {env: Walker2d-v5, dataset: "{data}/walker2d_medium-v2.hdf5"}
          walker2d-medium-replay: {env: Walker2d-v5, dataset: "{data}/walker2d_medium_replay-v2.hdf5"}
          walker2d-medium-expert: {env: Walker2d-v5, dataset: "{data}/walker2d_medium_expert-v2.hdf5"}
        variants:
          locomotion rlpd: {seconds: 1500}
          locomotion prefilled sac: {<<: *prefilled, seconds: 450}
      - set: &sparse
          env: minari_tasks.environment
          steps: 300_000
          data.warmup_fraction: 0.016667
          data.env.info_keys: [success]
          score.metric: success
          model.hidden: [256, 256, 256]
          model.entropy_backup: false
          model.reward_shift: -1
          model.target_critics: 1
        tasks:
          antmaze-umaze:
            {dataset: &umaze "{data}/D4RL/antmaze/umaze-v1", data.env.kwargs.path: *umaze}
          antmaze-umaze-diverse:
            {dataset: &umaze-diverse "{data}/D4RL/antmaze/umaze-diverse-v1", data.env.kwargs.path: *umaze-diverse}
          antmaze-medium-play:
            {dataset: &medium-play "{data}/D4RL/antmaze/medium-play-v1", data.env.kwargs.path: *medium-play}
          antmaze-medium-diverse:
            {dataset: &medium-diverse "{data}/D4RL/antmaze/medium-diverse-v1", data.env.kwargs.path: *medium-diverse}
          antmaze-large-play:
            {dataset: &large-play "{data}/D4RL/antmaze/large-play-v1", data.env.kwargs.path: *large-play}
          antmaze-large-diverse:
            {dataset: &large-diverse "{data}/D4RL/antmaze/large-diverse-v1", data.env.kwargs.path: *large-diverse}
        variants:
          antmaze rlpd: {seconds: 2400}
          antmaze prefilled sac: {<<: *prefilled, seconds: 650}
      - set: {<<: *sparse, steps: 1e6, data.warmup_fraction: 0.005, score.metric: return, model.target_critics: 2}
        tasks:
          pen:
            data.env.kwargs.path: &pen "{data}/D4RL/pen/human-v2"
            dataset: {class_path: minari_tasks.rewarded_for_success, init_args: {path: *pen}}
          door:
            data.env.kwargs.path: &door "{data}/D4RL/door/human-v2"
            dataset: {class_path: minari_tasks.rewarded_for_success, init_args: {path: *door}}
          relocate:
            data.env.kwargs.path: &relocate "{data}/D4RL/relocate/human-v2"
            dataset: {class_path: minari_tasks.rewarded_for_success, init_args: {path: *relocate}}
        variants:
          adroit rlpd: {seconds: 8000}
          adroit prefilled sac: {<<: *prefilled, seconds: 2200}
