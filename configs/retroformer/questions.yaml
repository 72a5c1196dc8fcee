# FLAN-T5 gets a sentence without its question, and fails. distilgpt2 learns to supply the question that is missing.
model:
  class_path: research.methods.Retroformer
  init_args:
    actor: google/flan-t5-small
    actor_max_new_tokens: 2
    actor_prompt: "{prompt}\n{reflections}"
    eval_attempts: 3
    memory_reflections: 1
    pretrained: distilbert/distilgpt2
    chat_template: "{% for message in messages %}{{ message.content }}{% endfor %}"  # a base model reads plain text
    reflection_prompt: |-
      Tom went to Oslo. Hint: Which place?
      The play was dull. Hint: Positive or negative?
      Sue left on Friday. Hint: Which day?
      Bob has a gray hat. Hint: Which color?
      {prompt} Hint:
    stop: ["\n"]
    max_new_tokens: 5
    max_prompt_tokens: 64
    tokens_at_once: 2048
    temperature: 0.9
    top_blocks: 1
    batch_size: 16
    buffer_failures: 96
    sft_updates: 4
    sft_learning_rate: 3e-4
    reward_model_updates: 10
    reward_model_learning_rate: 3e-4
    round_prompts: 8
    epochs: 1
    learning_rate: 1e-4
    kl_weight: 0.2
    best_of: 4
data:
  source:
    class_path: research.sources.attempts.Attempts
    init_args: {task: research.agents.games.UnstatedQuestions, test_problems: 48}
  steps: 20
trainer:
  log_every_n_steps: 1
score: {source: evaluation, metric: success, window: 0}
