# A small R2D2 on a memory task that is built to need stored state. A perfect return is 48, and chance is 12.
model:
  class_path: research.methods.R2D2
  init_args:
    hidden: [32]
    core_size: 32
    head_hidden: 0
    feed_previous: false  # the last reward would give the cue away
    sequence_steps: 8
    overlap_steps: 4
    burn_in_steps: 0
    gamma: 0.8
    n_step: 3
    batch_size: 32
    learning_rate: 3e-3
    optimizer_epsilon: 1e-8  # the paper's 1e-3 would swamp gradients this small
    target_period_updates: 50
data:
  env:
    id: research/CueSwitch-v0
  steps: 48_000
  num_envs: 16
  round_steps: 4
  updates_per_step: 0.0625
  capacity: 20_000
  warmup_fraction: 0.02
run:
  eval_episodes: 64
score:
  source: evaluation
  window: 0
