# PPO makes distilgpt2 finish film reviews positively, paid by a classifier or by --model.reward_model FOLDER.
model:
  class_path: research.methods.RLHF
  init_args:
    pretrained: distilbert/distilgpt2
    top_blocks: 2
    max_new_tokens: 8
    answers_at_once: 128
    reward: {class_path: research.datasets.sentiment.positivity}
    kl_weight: 0.15
    round_prompts: 32
    batch_size: 16
    epochs: 1
    learning_rate: 2e-4
    head_learning_rate: 2e-4
data:
  source: research.sources.generation.Generation
  dataset: {class_path: research.datasets.sentiment.openings}
  val_fraction: 0.25
  steps: 32
trainer:
  log_every_n_steps: 1
score: {source: evaluation, metric: reward, window: 0}
