format: 1
title: Retroformer (Yao et al. 2024)
define:
  untrained: &untrained
    {steps: 1, model.sft_updates: 0, model.reward_model_updates: 0, model.best_of: 1, model.learning_rate: 0,
     model.round_prompts: 1, model.batch_size: 2, model.epochs: 1}
  variants: &variants
    retroformer: {model.control: mismatched}
    reflexion: *untrained
    retry: {<<: *untrained, model.control: silent, model.actor_temperature: 1}
  constant: &constant
    <<: *untrained
    model.control: constant
    model.hints: ["Which place?", "Positive or negative?", "Which day?", "Which color?"]
  fine-tuned: &fine-tuned {model.reward_model_updates: 0, model.best_of: 1}
config: retroformer/questions
set: {model.class_path: hints.Compared}
preload:
  - research.methods.retroformer
  - transformers.models.gpt2.modeling_gpt2
  - transformers.models.t5.modeling_t5
  - transformers.models.auto.tokenization_auto
smoke: {<<: *untrained, data.source.test_problems: 2, model.eval_attempts: 2}
tasks: {questions: {}}
tiers:
  cpu:
    cost: 4 minutes on two cores
    seeds: 4
    seconds: 25
    variants:
      <<: *variants
      constant-hint: *constant
      fine-tuned: {<<: *fine-tuned, steps: 4}
  gpu:
    cost: 40 GPU-minutes, estimated
    seeds: 5
    seconds: 90
    set:
      {steps: 400, model.buffer_failures: 512, model.sft_updates: 32, model.reward_model_updates: 96,
       model.top_blocks: 3, model.sft_learning_rate: 5e-5, model.reward_model_learning_rate: 5e-5,
       model.learning_rate: 2e-5, data.source.test_problems: 96}
    variants:
      <<: *variants
      constant-hint: *constant
      fine-tuned: {<<: *fine-tuned, steps: 32}
  paper:
    cost: 30 GPU-hours and 100,000 calls to an endpoint, estimated
    config: retroformer/file
    seeds: 3
    tasks:
      HotPotQA: {data.source.task: {class_path: hotpot.HotPotQA, init_args: {folder: "{data}"}}}
    set:
      {steps: 2200, data.source.test_problems: 100, model.pretrained: lmsys/longchat-7b-16k, model.chat_template: plain,
       model.four_bit: true, model.bf16: true, model.gradient_checkpointing: true, model.max_tokens: 4096,
       model.max_new_tokens: 256, model.answers_at_once: 8, model.actor_max_new_tokens: 256, model.max_turns: 6,
       model.eval_attempts: 5, model.buffer_failures: 1692, model.sft_updates: 300, model.reward_model_updates: 300}
    smoke: {model.four_bit: false, model.max_new_tokens: 4, model.actor_max_new_tokens: 4, model.max_turns: 2}
    variants: *variants
