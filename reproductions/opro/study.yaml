format: 1
title: Language models as optimisers (Yang et al. 2023)
define:
  searches: &searches
    opro: {}
    shuffled-scores: {model.scores: shuffled}
    random-search: {model.proposer: random, seconds: 1}
    local-search: {model.proposer: local, seconds: 1}
  lines: &lines
    w=15 b=14: {data.source.problem.w: 15, data.source.problem.b: 14}
    w=2 b=30: &far {data.source.problem.w: 2, data.source.problem.b: 30}
  small: &small {model.pretrained: HuggingFaceTB/SmolLM2-135M-Instruct, model.max_new_tokens: 8}
preload: [transformers.models.llama.modeling_llama, transformers.models.auto.tokenization_auto]
curves: [log10_gap, evaluations]
smoke: {steps: 1, model.proposals: 2}
tiers:
  cpu:
    cost: 4 minutes on two cores
    config: opro/linear
    seeds: 6
    seconds: 32
    set: {steps: 20, data.source.max_evaluations: 25, model.max_new_tokens: 9, run.threads: 1, score.metric: log10_gap}
    smoke: *small
    tasks: {w=2 b=30: *far}
    variants: *searches
  gpu:
    cost: 2 GPU-hours, estimated
    seeds: 5
    seconds: 120
    set: {model.pretrained: Qwen/Qwen2.5-7B-Instruct, model.backend: {bf16: true}}
    smoke: {<<: *small, model.backend: {}}
    blocks:
      - config: opro/linear
        set: {steps: 100, model.history_size: 20, data.source.max_evaluations: 100, score.metric: log10_gap}
        tasks: *lines
        variants: *searches
      - config: opro/tour
        set: {steps: 100, data.source.max_evaluations: 150, score.metric: log10_gap}
        tasks: {10 cities: {}}
        variants: *searches
      - config: opro/instructions
        set: {steps: 20}
        smoke: {data.source.problem.train_problems: 2, data.source.problem.test_problems: 2}
        tasks: {opinions: {}}
        variants:
          instructions: {}
          instructions-shuffled: {model.scores: shuffled}
  paper:
    cost: up to 2.3 million calls to an endpoint, most of them for GSM8K
    device: cpu
    seeds: 5
    set: {model.max_new_tokens: 1024}
    smoke: *small
    blocks:
      - config: opro/linear
        set: {steps: 500, model.history_size: 20, score.metric: steps}
        tasks:
          <<: *lines
          w=17 b=17: {data.source.problem.w: 17, data.source.problem.b: 17}
          w=16 b=10: {data.source.problem.w: 16, data.source.problem.b: 10}
          w=3 b=5: {data.source.problem.w: 3, data.source.problem.b: 5}
          w=25 b=23: {data.source.problem.w: 25, data.source.problem.b: 23}
          w=36 b=-1: {data.source.problem.w: 36, data.source.problem.b: -1}
        variants: {linear: {}}
      - config: opro/tour
        set: {steps: 500, score.metric: gap_percent}
        tasks:
          10 cities: {data.source.problem.cities: 10}
          15 cities: {data.source.problem.cities: 15}
          20 cities: {data.source.problem.cities: 20}
          50 cities: {data.source.problem.cities: 50}
        variants: {tour: {}}
      - config: gsm8k.yaml
        smoke: {data.source.problem.max_new_tokens: 4, data.source.problem.scorer: google/flan-t5-small}
        tasks: {GSM8K: {dataset: "{data}/train.jsonl", val-dataset: "{data}/test.jsonl"}}
        variants: {instructions: {}}
