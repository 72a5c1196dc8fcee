# GRPO of --model.pretrained on the prompts in --dataset, against --model.reward or --model.reward_model.
# Dr. GRPO: reduction constant, normalise_advantages false, kl_weight 0.
# DAPO: reduction token, kl_weight 0, clip_high 0.28, and max_resamples, mask_unfinished or overlong_tokens.
# Clipping acts only if a round has several updates: raise round_prompts or epochs.
model:
  class_path: research.methods.GRPO
  init_args:
    group_size: 8
    round_prompts: 4
    batch_size: 32
    max_new_tokens: 256
    learning_rate: 1e-6  # adapters want about 1e-4
data:
  source: research.sources.generation.Generation
  steps: 500
  val_fraction: 0.1
trainer:
  log_every_n_steps: 1
run:
  threads: 0
score: {source: evaluation, metric: reward, window: 0}
