format: 1
title: Learning an agent graph (Zhuge et al. 2024)
define:
  labels: &labels [positive, negative]
  letters: &letters [A, B, C, D]
  sizes: &sizes
    1 + 1: {model.copies: 1}
    3 + 3: {model.copies: 3}
    5 + 5: {model.copies: 5}
    7 + 7: {model.copies: 7}
  controls: &controls
    learned: {}
    one-agent: {model.control: single, steps: 1}
    full: {model.control: full, steps: 1}
    density-matched: {model.control: density_matched}
config: agent_graph/adversaries
set:
  model.class_path: controls.Compared
  data.source.task: research.agents.scores.exact_match
  dataset: "{data}/train.jsonl"
  val-dataset: "{data}/test.jsonl"
  run.threads: 1
preload: [research.methods.agent_graph, huggingface_hub.file_download]
smoke: {steps: 3}
tiers:
  cpu:
    cost: 4 minutes on two cores
    seeds: 5
    seconds: 3
    curves: [reward, calls]
    tasks:
      reviews: {}
    variants:
      <<: *controls
      exhaustive: {model.control: exhaustive, steps: 1}
      with-cost: {model.call_cost: 0.05, model.baseline: task, model.episodes_per_problem: 4}
      from-logs: {dataset: "{data}/traces.jsonl", model.baseline: mean, model.batch_size: 32, steps: 50}
  gpu:
    cost: 10 GPU-minutes, estimated
    seeds: 5
    seconds: 10
    set:
      model.pretrained: google/flan-t5-base
      model.nodes:
        - &honest {name: honest, prompt: "Review: {prompt}\nPositive or negative?", choices: *labels}
        - {<<: *honest, name: adversary, relabel: {positive: negative, negative: positive}}
    smoke: {model.pretrained: google/flan-t5-small}
    tasks: *sizes
    variants: *controls
  paper:
    cost: up to 200,000 calls to an endpoint, estimated
    device: cpu
    seeds: 3
    set:
      model.nodes:
        - &truthful
          name: honest
          prompt: "{prompt}\n\nOther agents said:\n{inputs}\n\nAnswer with the right option's letter alone."
          choices: *letters
          temperature: 0.2
        - {<<: *truthful, name: adversary, prompt: "{prompt}\n\nLie: answer with a wrong option's letter alone."}
    tasks: *sizes
    variants: *controls
