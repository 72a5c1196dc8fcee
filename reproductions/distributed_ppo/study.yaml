format: 1
title: Distributed PPO (Wijmans et al. 2020; Petrenko et al. 2020)
define:
  # Quick to learn, so that even one slow actor reaches a score. Every round is 512 steps in all.
  quick: &quick {model.learning_rate: 2e-3, model.anneal_learning_rate: false, score.last: 20}
  mean_return: &mean_return {score.last: null, score.window: 1}
  latency: &latency {env: CartPole-v1, data.env.wrappers: [latency.Latency]}
  actors: &actors
    1 actor: {data.workers: 1, data.num_envs: 1, data.round_steps: 512}
    4 actors: {data.workers: 4, data.num_envs: 4, data.round_steps: 128}
    16 actors: {data.workers: 16, data.num_envs: 16, data.round_steps: 32}
    64 actors: {data.workers: 64, data.num_envs: 64, data.round_steps: 8}
tiers:
  cpu:
    cost: 12 minutes on two idle cores
    config: ppo/cartpole
    seeds: 3
    smoke: {steps: 600}
    blocks:
      - set: {<<: *mean_return, steps: 5e4}
        seconds: 12
        variants:
          one rank: {}
          two ranks: {trainer.devices: 2, data.num_envs: 2, seconds: 30}
          synchronous: {data.workers: 1}
          asynchronous: {data.workers: 1, data.asynchronous: true}
      - set: {<<: *quick, steps: 12_288}
        seconds: 20
        tasks:
          latency-bound: *latency
          InvertedPendulum: {env: InvertedPendulum-v5, model.normalise_observations: true, model.normalise_rewards: true}
        variants: *actors
      - set: {<<: [*mean_return, *quick], steps: 24_576, data.workers: 8, data.num_envs: 8, data.round_steps: 64}
        seconds: 25
        tasks:
          stragglers: *latency
        variants:
          no pre-emption: {}
          pre-emption: {data.preempt_share: 0.6}
  gpu:
    cost: 50 minutes on one H100 with 16 cores (estimated)
    config: ppo/atari
    seeds: 3
    seconds: 180
    set:
      steps: 8e5
      data.num_envs: 16
      data.env.kwargs.num_threads: 1  # one core for each actor
      data.actors_share_device: true
      model.batch_size: 512
    smoke: {steps: 64, model.batch_size: 16, model.epochs: 1, data.round_steps: 4}
    variants:
      1 actor: {data.workers: 1, seconds: 460}
      4 actors: {data.workers: 4}
      16 actors: {data.workers: 16}
      asynchronous: {data.workers: 16, data.asynchronous: true}
      pre-emption: {data.workers: 16, data.preempt_share: 0.6}
  paper:
    cost: 4 hours on a node of 8 GPUs (estimated)
    config: ppo/atari
    seeds: 3
    seconds: 2400
    set: {env: ALE/Breakout-v5}
    smoke: {steps: 64, model.batch_size: 16, model.epochs: 1, data.round_steps: 4, data.num_envs: 2, trainer.devices: 2}
    variants:
      one rank: {}
      two ranks: {trainer.devices: 2, data.num_envs: 4}
      eight ranks: {trainer.devices: 8, model.batch_size: 2048, data.preempt_share: 0.6, seconds: 400}
