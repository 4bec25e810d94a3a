# No LLM, for speed: the reader scores each document's best blocks and their sentences, and those are the summary.
# The numbers were chosen on dev splits.
summarizer: {kind: whole}
ranker:
  kind: reader
  multilingual: cross-encoder/mmarco-mMiniLMv2-L12-H384-v1
  dtype: int8
  blocks: 2
  reread:
    - {blocks: 4, within: 8, above: -2}
    - {blocks: 12, within: 4, above: 6, top: 4}
  long_passages: 100
  match_weight: 8
  softness: 2
  midpoint: 2
  spread: 2
fallback:
  kind: block-matching
