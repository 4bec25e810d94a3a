# For a CPU. The reader scores each document's best blocks and their sentences. If up to four documents are close to the
# best, two adapters on SmolLM2-135M quote from those and rank the quotes. The numbers were chosen on dev splits.
shortlist:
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
  depth: 4
  margin: 1
  fusion: {refusal: 0.125, rank: 0.25}
  skip_unreadable: true
summarizer:
  kind: llm
  mode: quote
  model: {name: "built-in:summarizer"}
  max_tokens: 56
  refuse_above: 0.9
  with_evidence: true
ranker:
  kind: listwise
  model: {name: "built-in:ranker"}
  mode: constrained
fallback:
  kind: block-matching
