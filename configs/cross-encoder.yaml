# No LLM: a small cross-encoder reads the blocks of each document that match the query best.
# The numbers were chosen on the dev splits of FairytaleQA, QMSum and SQuAD's articles.
summarizer:
  kind: best-blocks
  blocks: 4
ranker:
  kind: cross-encoder
  model: cross-encoder/ms-marco-MiniLM-L6-v2
  dtype: int8
  blocks: 1
  reread:
    - {blocks: 2, within: 8, above: -6}
    - {blocks: 4, within: 6, above: -2}
  match_weight: 6
  softness: 2
fallback:
  kind: block-matching
