# Inference as in the paper (arXiv 2603.24204), with nothing added. "Ours" marks a value that the paper doesn't state.
# No trained weights were found for the paper. As it stands this is its untrained row; name what `sumrank train`
# wrote with --set summarizer.model.name=FOLDER.
summarizer:
  kind: llm
  model: {kind: local, name: Qwen/Qwen2.5-3B-Instruct}
  prompt:  # the wording is ours
    reading: head
    document_tokens: 8192  # ours
  max_tokens: 256  # ours
  refusal_probability: false
ranker:
  kind: listwise
  model: {kind: jetstream, name: Qwen/Qwen2.5-32B-Instruct}  # start it with `sumrank serve jetstream`
  mode: free
  strategy: sliding
  window: 20
  step: 10
  prompt:  # the wording is ours, after RankGPT's
    passage_tokens: 512  # ours: room for a whole summary, and for FirstP-512
skip_refusals: false
