# GRPO teaches SmolLM2-135M to answer sums, and is scored on unseen ones. It takes a minute on a CPU.
model:
  class_path: research.methods.GRPO
  init_args:
    pretrained: HuggingFaceTB/SmolLM2-135M-Instruct
    reward: research.datasets.arithmetic.correct
    lora_rank: 8
    lora_targets: [q_proj, v_proj]
    max_new_tokens: 4
    stop: ["\n"]
    group_size: 8
    round_prompts: 4
    batch_size: 32
    kl_weight: 0.04
    learning_rate: 2e-3
    head_learning_rate: 2e-4
    anneal_learning_rate: true
    eval_answers: 4
    answers_at_once: 128
data:
  source: research.sources.generation.Generation
  dataset: {class_path: research.datasets.arithmetic.sums}
  val_fraction: 0.3
  steps: 16
trainer:
  log_every_n_steps: 1
score: {source: evaluation, metric: reward, window: 0}
