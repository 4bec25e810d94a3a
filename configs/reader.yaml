# No LLM, for speed: the reader scores each document's best blocks and their sentences, and those are the summary.
# The numbers were chosen on dev splits.
summarizer: {kind: whole}
ranker:
  kind: reader
  multilingual: cross-encoder/mmarco-mMiniLMv2-L12-H384-v1
  blocks: 3
  reread: [{top: 4, blocks: 12}]
  match_weight: 8
  softness: 2
  midpoint: 2
  spread: 2
fallback:
  kind: block-matching
