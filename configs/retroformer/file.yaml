# Trains --model.pretrained to reflect on the failures of --model.actor, on --dataset's problems with prompt and answer.
# For a task of your own: --data.source.task module.Name
model:
  class_path: research.methods.Retroformer
  init_args:
    lora_rank: 4
    max_tokens: 2048
    max_new_tokens: 128
    temperature: 0.9
    batch_size: 8
    round_prompts: 4
    kl_weight: 0.2
    kl_target: 6
    best_of: 4
data:
  source:
    class_path: research.sources.attempts.Attempts
    init_args: {task: research.agents.scores.exact_match}
  steps: 400
  val_fraction: 0.1
trainer:
  log_every_n_steps: 1
run:
  threads: 0
score: {source: evaluation, metric: success, window: 0}
