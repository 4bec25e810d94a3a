# For one GPU of 40 GB or more: a 3B summarizer and a 7B listwise ranker, with 21 GB of weights between them.
# Name a summarizer that `sumrank train` wrote with --set summarizer.model.name=FOLDER.
summarizer:
  kind: llm
  model: {kind: local, name: Qwen/Qwen2.5-3B-Instruct, cache_gib: 4}
  prompt: {document_tokens: 2048, reading: selective}
  max_tokens: 128
  refuse_above: 0.5
ranker:
  kind: listwise
  model: {kind: local, name: Qwen/Qwen2.5-7B-Instruct, cache_gib: 4}
  mode: constrained
  strategy: top-down
fallback:
  kind: block-matching
