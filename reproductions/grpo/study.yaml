format: 1
title: Group relative policy optimisation (Shao et al. 2024)
define:
  untrained: &untrained
    {steps: 1, model.learning_rate: 0, model.round_prompts: 1, model.group_size: 2, model.batch_size: 2,
     trainer.accumulate_grad_batches: 1}
  dr_grpo: &dr_grpo {model.reduction: constant, model.normalise_advantages: false, model.kl_weight: 0}
  dapo: &dapo {model.reduction: token, model.kl_weight: 0, model.clip_high: 0.28, model.max_resamples: 1}
  format_only: &format_only
    {model.reward: research.datasets.arithmetic.well_formed, model.judge: research.datasets.arithmetic.correct}
smoke:
  {steps: 2, model.round_prompts: 2, model.group_size: 2, model.batch_size: 2, model.eval_prompts: 2,
   model.max_new_tokens: 4, model.overlong_tokens: 0, model.bf16: false, trainer.accumulate_grad_batches: 1}
preload: [peft, transformers.models.llama.modeling_llama]
seeds: 3
tiers:
  cpu:
    cost: 15 minutes on two cores
    config: grpo/arithmetic
    curves: [reward, format, answer_tokens]
    seconds: 40
    blocks:
      # The untrained model is right about a third of the time here, so there is a gradient from the first round.
      - tasks: &led_in {led-in sums: {data.dataset.lead_in: The answer is}}
        seeds: 10
        variants:
          untrained: {<<: *untrained, seconds: 8}
          GRPO: {}
      - tasks: *led_in
        seeds: 5
        variants:
          format only: *format_only
      - tasks: {sums to 24: {}}
        variants:
          untrained: {<<: *untrained, seconds: 8}
          GRPO: {}
          Dr. GRPO: *dr_grpo
          DAPO: *dapo
          format only: *format_only
          reward head: {model.reward_head: true}
  gpu:
    cost: 1.3 GPU-hours (estimated)
    config: grpo/arithmetic
    curves: [reward, format, answer_tokens]
    seconds: 300
    set:
      {model.pretrained: HuggingFaceTB/SmolLM2-360M-Instruct, model.bf16: true, steps: 200, model.max_new_tokens: 12,
       model.round_prompts: 32, model.batch_size: 128, model.learning_rate: 3e-4, model.answers_at_once: 1024,
       model.tokens_at_once: 16384, data.val_fraction: 0.1}
    tasks: {three-digit sums: {data.dataset.smallest: 100, data.dataset.largest: 300}}
    variants:
      untrained: {<<: *untrained, seconds: 20}
      GRPO: {}
      Dr. GRPO: *dr_grpo
      DAPO: {<<: *dapo, model.max_resamples: 3}
      format only: *format_only
      reward head: {model.reward_head: true}
  paper:
    cost: 200 GPU-hours (estimated)
    config: grpo/file
    curves: [reward, answer_tokens]
    seconds: 80000
    set:
      {model.pretrained: deepseek-ai/deepseek-math-7b-instruct, model.reward: research.agents.scores.last_number,
       model.lora_rank: 64, model.bf16: true, model.gradient_checkpointing: true, model.learning_rate: 1e-5,
       steps: 467, model.group_size: 64, model.round_prompts: 16, model.batch_size: 1024,
       trainer.accumulate_grad_batches: 32, model.max_tokens: 1536, model.max_new_tokens: 1024,
       model.tokens_at_once: 16384, model.eval_temperature: 0, model.eval_prompts: 1319}
    tasks:
      GSM8K:
        dataset: "{data}/train.jsonl"
        val-dataset: "{data}/test.jsonl"
        data.dataset_options: {kind: prompts, chat: true}
    variants:
      untrained: {<<: *untrained, seconds: 900}
      GRPO: {}
      Dr. GRPO: *dr_grpo
      DAPO: {<<: *dapo, model.max_resamples: 3, model.mask_unfinished: true, model.overlong_tokens: 200}
