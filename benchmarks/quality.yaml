# The figures of docs/quality.md. Each collection is a BEIR folder under data/, with an evidence.jsonl if it has evidence.
experiment:
  title: The CPU recipes on test splits
  timed: false
  depths: 20
  measures: [nDCG@10]
  baseline: best block
  datasets:
    QMSum: {collection: data/qmsum}
    FairytaleQA: {collection: data/fairytaleqa, queries: 300}
    SQuAD: {collection: data/squad-articles, queries: 300}
    trials: {collection: data/trials}
    WiCE: {collection: data/wice}
    CLAPNQ: {collection: data/clapnq}
    Cranfield: {collection: data/cranfield}
  systems:
    BM25: {rerank: false}
    BM25's sentences:
      summarizer: {kind: key-sentences, ranker: {kind: block-matching}, words: 75}
      ranker: {kind: input-order}
    best block:  # the cross-encoder with no shortcuts: it reads four blocks of every document, at full precision
      summarizer: {kind: best-blocks, blocks: 4}
      ranker: {kind: cross-encoder, blocks: 4, match_weight: 6, softness: 2}
    cross-encoder: {recipe: cross-encoder}
    reader: {recipe: reader}
    default: {recipe: default}
