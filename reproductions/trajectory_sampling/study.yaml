format: 1
title: Stratified and curriculum sampling of trajectories
config: bc.yaml
baseline: uniform
tiers:
  cpu:
    cost: 2 minutes on two cores
    seeds: 8
    seconds: 7
    tasks:
      steering: {data.dataset: "{data}/steering.hdf5"}
    smoke: {steps: 40, run.eval_every: 20}
    variants:
      uniform: {}
      proportional: {data.dataset_options: {stratify: task, size_exponent: 1}}
      stratified: {data.dataset_options: {stratify: task}}
      curriculum: {data.dataset_options: {stratify: task, curriculum: {by: length, until_fraction: 0.25}}}
  paper:
    cost: 260 core-hours (estimated), and your own copy of the collection
    device: cpu  # the time goes into reading files
    seeds: 3
    seconds: 78000
    set:
      steps: 1e5
      data.val_fraction: 0.01
      data.round_steps: 100
      run.eval_every: 10000
      model.hidden: [512, 512, 512]
      model.batch_size: 256
      model.chunk_steps: 16
      model.learning_rate: 1e-4
      model.normalise_observations: true
      score.metric: worst_validation_loss
    tasks:
      X-Embodiment: {data.dataset: "{data}"}
    smoke: {steps: 4, data.round_steps: 2, data.val_fraction: 0.3, model.hidden: [16], model.batch_size: 8}
    variants:
      uniform: {data.dataset_options: {cameras: []}}
      proportional: {data.dataset_options: {cameras: [], stratify: embodiment, size_exponent: 1}}
      stratified: {data.dataset_options: {cameras: [], stratify: embodiment}}
      curriculum: {data.dataset_options: {cameras: [], stratify: embodiment, curriculum: {by: length, until_fraction: 0.25}}}
