format: 1
title: Policy gradients from logged episodes
define:
  estimators: &estimators
    untrained: {steps: 1, model.learning_rate: 0}
    uncorrected: {model.estimator: uncorrected}
    importance: {model.estimator: importance}
    truncated: {model.estimator: truncated}
    topr: {model.estimator: topr}
    clone: {model.estimator: clone}
  log: &log {folder: "{data}/logs", pretrained: distilbert/distilgpt2, episodes: 192}
config: logged_policy_gradient/lookup
preload:
  - research.methods.logged_policy_gradient
  - transformers.models.gpt2.modeling_gpt2
  - transformers.models.auto.tokenization_auto
curves: [effective_sample_size, log_prob]
smoke: {steps: 1, data.source.test_problems: 2, data.source.test_repeats: 1}
tasks: {lookup: {}}
tiers:
  cpu:
    cost: 4 minutes on two cores
    seeds: 4
    seconds: 16
    blocks:
      - set: {steps: 24, dataset: {class_path: behaviour.logged, init_args: *log}}
        smoke: {data.dataset.episodes: 32}
        variants: *estimators
      - variants: {on-policy: {steps: 12}}
  gpu:
    cost: 45 GPU-minutes, estimated
    seeds: 10
    seconds: 40
    set: {model.top_blocks: null, model.learning_rate: 1e-5, data.source.test_repeats: 32}
    blocks:
      - set: {steps: 512, dataset: {class_path: behaviour.logged, init_args: {<<: *log, episodes: 1024}}}
        smoke: {data.dataset.episodes: 32}
        variants: *estimators
      - variants: {on-policy: {steps: 64}}
