# DPO makes distilgpt2 finish film reviews positively, from pairs that it writes and a classifier labels.
model:
  class_path: research.methods.DPO
  init_args:
    pretrained: distilbert/distilgpt2
    top_blocks: 2
    end_answers: false  # the samples were cut off
    max_new_tokens: 8
    answers_at_once: 128
    judge: {class_path: research.datasets.sentiment.positivity}
    beta: 0.1
    batch_size: 8
    learning_rate: 2e-4
    anneal_learning_rate: true
data:
  dataset: {class_path: research.datasets.sentiment.opening_pairs}
  val_fraction: 0.25
  epochs: 1
  round_steps: 1
trainer:
  log_every_n_steps: 1
score: {source: evaluation, metric: reward, window: 0}
