# Tunes the model that --model.pretrained names on the trajectory log in --dataset.
# To judge it by fresh episodes, add --data.source.task module.Name --score.source evaluation --score.metric reward
model:
  class_path: research.methods.LoggedPolicyGradient
  init_args:
    estimator: topr
    max_new_tokens: 256
    batch_size: 16
    learning_rate: 5e-6  # adapters want about 1e-4
data:
  source: research.sources.attempts.Attempts
  epochs: 1
  round_steps: 1
trainer:
  log_every_n_steps: 1
run:
  threads: 0
score: {source: metrics, metric: loss}
