# The paper's 7B summarizer; all else is as in paper-3b.
extends: paper-3b
summarizer:
  model: {name: Qwen/Qwen2.5-7B-Instruct}
train:
  policy: {name: Qwen/Qwen2.5-7B-Instruct}
