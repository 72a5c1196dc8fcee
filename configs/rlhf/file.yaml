# PPO of --model.pretrained on the prompts in --dataset, against --model.reward_model or --model.reward.
model:
  class_path: research.methods.RLHF
  init_args:
    kl_weight: 0.05
    round_prompts: 32
    batch_size: 16
    epochs: 2
    learning_rate: 3e-6  # adapters want about 1e-4
    head_learning_rate: 1e-4
data:
  source: research.sources.generation.Generation
  steps: 1000
  val_fraction: 0.1
trainer:
  log_every_n_steps: 1
run:
  threads: 0
score: {source: evaluation, metric: reward, window: 0}
