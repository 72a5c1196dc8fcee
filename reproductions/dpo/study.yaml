format: 1
title: Direct preference optimisation (Rafailov et al. 2023)
define:
  # These learn nothing: they only evaluate the fine-tuned model.
  unchanged: &unchanged {steps: 1, model.learning_rate: 0}
# run.py prepares {data}/stages, and names the judge.
set:
  {model.pretrained: "{data}/stages/sft", dataset: "{data}/stages/pairs.jsonl", val-dataset: "{data}/stages/test.jsonl",
   model.end_answers: false, data.epochs: null, score.metric: reward, run.threads: 1}
smoke: {steps: 2, model.batch_size: 4, model.bf16: false, run.eval_every: null}
preload: [transformers.models.gpt2.modeling_gpt2, transformers.models.distilbert.modeling_distilbert]
seeds: 3
tasks: {IMDb: {}}
tiers:
  cpu:
    cost: 7 minutes on two cores
    config: dpo/file
    seconds: 45
    set:
      {steps: 32, model.batch_size: 8, model.top_blocks: 2, model.learning_rate: 2e-4, model.anneal_learning_rate: true,
       model.answers_at_once: 128}
    variants:
      fine-tuned: {<<: *unchanged, config: sft/file, seconds: 15}
      best-of-4: {<<: *unchanged, config: sft/file, seconds: 35, model.best_of: 4}
      winners: {config: sft/file, seconds: 35}
      DPO β 1: {model.beta: 1}
      DPO β 0.3: {model.beta: 0.3}
      DPO β 0.1: {model.beta: 0.1}
  published:
    cost: 80 minutes on one core
    config: dpo/file
    tasks: {politeness: {}}
    set:
      {steps: 116, model.batch_size: 8, model.learning_rate: 5e-6, model.weight_decay: 0.01, model.max_grad_norm: null,
       model.beta: 0.1, model.average_over_tokens: true, model.max_new_tokens: 1, run.eval_every: 14,
       run.checkpoint_seconds: 1200, score.metric: log_ratio_gap}
    variants:
      DPO: {seconds: 750}
      # The broken control trains one block of the 24.
      last block only: {model.top_blocks: 1, seconds: 220}
  gpu:
    cost: 40 GPU-minutes (estimated)
    config: dpo/file
    seconds: 120
    set:
      {steps: 375, model.batch_size: 64, model.learning_rate: 1e-5, model.warmup_updates: 30, run.eval_every: 75,
       model.anneal_learning_rate: false, model.bf16: true, model.answers_at_once: 512, model.tokens_at_once: 16384}
    variants: &sweep
      fine-tuned: {<<: *unchanged, config: sft/file, seconds: 30}
      best-of-4: {<<: *unchanged, config: sft/file, seconds: 40, model.best_of: 4}
      winners: {config: sft/file}
      DPO β 5: {model.beta: 5}
      DPO β 1: {model.beta: 1}
      DPO β 0.1: {model.beta: 0.1}
      DPO β 0.05: {model.beta: 0.05}
  paper:
    cost: 6 GPU-hours (estimated)
    config: dpo/file
    seconds: 1200
    set:
      {steps: 2344, model.batch_size: 64, model.optimizer: rmsprop, model.learning_rate: 1e-6,
       model.warmup_updates: 150, model.max_grad_norm: 10, run.eval_every: 100, model.anneal_learning_rate: false,
       model.bf16: true, model.answers_at_once: 512, model.tokens_at_once: 16384}
    variants: *sweep
