# PPO on Atari, at the settings of OpenAI Baselines and CleanRL. The paper's own are in reproductions/ppo/study.yaml.
model:
  class_path: research.methods.PPO
  init_args:
    epochs: 4
    batch_size: 256
    learning_rate: 2.5e-4
    clip: 0.1
    entropy_weight: 0.01
    greedy_evaluation: false  # the likeliest action can loop for ever in a deterministic game
data:
  env:
    id: ALE/Pong-v5
    protocol: atari_nature
    kwargs: {use_fire_reset: true}
  steps: 10_000_000
  num_envs: 8
  round_steps: 128
  warmup_fraction: 0
trainer:
  log_every_n_steps: 320  # the last update of every twentieth round
run:
  threads: 0
score:
  source: training
  last: 100
