# MyMethod on CartPole, where a random policy scores about 22 and the best scores 500.
# `research fit my_method.yaml --print_config` shows every setting.
model:
  class_path: my_method.MyMethod  # imported from this file's folder
  init_args:
    learning_rate: 5e-4
data:
  env:
    id: CartPole-v1
  steps: 50_000
  num_envs: 8
  round_steps: 4  # steps of each environment between two bouts of updates
  updates_per_step: 0.125
  capacity: 50_000
score:
  source: evaluation  # of the final policy, without exploration
  window: 0
