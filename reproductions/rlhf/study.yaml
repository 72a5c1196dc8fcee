format: 1
title: Reinforcement learning from preferences (Ziegler et al. 2019; Ouyang et al. 2022)
define:
  ppo: &ppo
    {dataset: "{data}/stages/prompts.jsonl", model.reward_model: "{data}/stages/reward_model"}
  fixed: &fixed {dataset: "{data}/stages/pairs.jsonl", data.epochs: null, model.end_answers: false}
  # It learns nothing: it only evaluates the fine-tuned model.
  unchanged: &unchanged {config: sft/file, steps: 1, model.learning_rate: 0}
  on_a_gpu: &on_a_gpu {model.bf16: true, model.answers_at_once: 1024, model.tokens_at_once: 16384}
  small_rounds: &small_rounds {model.round_prompts: 4}
# run.py prepares {data}/stages, and names the judge.
set:
  {model.pretrained: "{data}/stages/sft", val-dataset: "{data}/stages/test.jsonl", score.metric: reward, run.threads: 1,
   trainer.callbacks: [{class_path: peak_memory.PeakMemory}]}
smoke: {steps: 2, model.batch_size: 4, model.bf16: false}
preload: [transformers.models.gpt2.modeling_gpt2, transformers.models.distilbert.modeling_distilbert]
seeds: 3
tasks: {IMDb: {}}
tiers:
  cpu:
    cost: 8 minutes on two cores, and 2 more if dpo has not been run
    set: {model.top_blocks: 2, model.answers_at_once: 128}
    blocks:
      - config: dpo/file
        set: {<<: *fixed, steps: 32, model.batch_size: 8, model.learning_rate: 2e-4, model.anneal_learning_rate: true}
        variants:
          fine-tuned: {<<: *unchanged, seconds: 15}
          DPO β 0.1: {seconds: 45}
      - config: rlhf/sentiment
        set: *ppo
        seconds: 110
        smoke: *small_rounds
        variants:
          PPO β 0.3: {model.kl_weight: 0.3}
          PPO without a penalty: {model.kl_weight: 0}
  gpu:
    cost: 1.2 GPU-hours (estimated)
    set: *on_a_gpu
    blocks:
      - config: dpo/file
        set: {<<: *fixed, steps: 375, model.batch_size: 64, model.learning_rate: 1e-5, model.warmup_updates: 30}
        seconds: 100
        variants: &baselines
          fine-tuned: {<<: *unchanged, seconds: 30}
          DPO β 1: {model.beta: 1}
          DPO β 0.1: {}
      - config: rlhf/file
        set:
          {<<: *ppo, steps: 800, model.round_prompts: 256, model.batch_size: 256, model.epochs: 4,
           model.learning_rate: 1e-5, model.kl_weight: 0.15, model.kl_horizon_answers: 2500}
        seconds: 400
        smoke: *small_rounds
        variants:
          PPO target 3: {model.kl_target: 3}
          PPO target 6: {model.kl_target: 6}
          PPO without a penalty: {model.kl_weight: 0}
  paper:
    cost: 15 GPU-hours (estimated)
    set: *on_a_gpu
    blocks:
      - config: dpo/file
        set:
          {<<: *fixed, steps: 2344, model.batch_size: 64, model.optimizer: rmsprop, model.learning_rate: 1e-6,
           model.warmup_updates: 150, model.max_grad_norm: 10}
        seconds: 1000
        variants: *baselines
      - config: rlhf/file
        set:
          {<<: *ppo, steps: 600, model.round_prompts: 1024, model.batch_size: 1024, model.epochs: 4,
           trainer.accumulate_grad_batches: 16, model.learning_rate: 1e-5, model.anneal_learning_rate: true,
           model.kl_weight: 0.15, model.whiten_rewards: true}
        seconds: 3200
        smoke: {<<: *small_rounds, trainer.accumulate_grad_batches: 2}
        variants:
          PPO target 3: {model.kl_target: 3}
          PPO target 6: {model.kl_target: 6}
          PPO target 9: {model.kl_target: 9}
          PPO target 12: {model.kl_target: 12}
          PPO without a penalty: {model.kl_weight: 0}
