# Prompt optimisation on 3.5% of GSM8K's training set, with the instruction at the start of the answer.
model:
  class_path: research.methods.OPRO
data:
  source:
    class_path: research.sources.solutions.Solutions
    init_args:
      initial: ["Let's solve the problem."]
      problem:
        class_path: scored.gsm8k
        init_args: {max_new_tokens: 1024}
  steps: 200
trainer:
  log_every_n_steps: 1
score: {source: evaluation, metric: test_score, window: 0}
