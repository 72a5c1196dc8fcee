# Fine-tunes the model that --model.pretrained names on the demonstrations, or chosen answers, in --dataset.
model:
  class_path: research.methods.SFT
  init_args:
    batch_size: 16
    learning_rate: 2e-5  # adapters want about ten times as much
    anneal_learning_rate: true
data:
  epochs: 1
  val_fraction: 0.1
  round_steps: 1
trainer:
  log_every_n_steps: 1
run:
  threads: 0
score: {source: evaluation, metric: loss, window: 0}
