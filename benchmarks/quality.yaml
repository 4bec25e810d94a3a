# The figures of docs/quality.md. Each collection is a BEIR folder under data/, with an evidence.jsonl.
extends: default
experiment:
  title: The CPU recipes on dev splits
  timed: false
  depths: 20
  measures: [nDCG@10]
  stability_queries: 0
  baseline: reader
  datasets:
    QMSum: {collection: data/qmsum, split: dev}
    FairytaleQA: {collection: data/fairytaleqa, split: dev, queries: 200}
    trials: {collection: data/trials, split: dev, queries: 40}
    WiCE: {collection: data/wice, split: dev, queries: 40}
    SQuAD: {collection: data/squad-articles, split: dev, queries: 40}
    CLAPNQ: {collection: data/clapnq, split: dev, queries: 40}
    XQuAD-de: {collection: data/xquad-de, split: dev, queries: 40}
    XQuAD-ru: {collection: data/xquad-ru, split: dev, queries: 40}
  systems:
    BM25: {rerank: false}
    reader: {recipe: reader}
    default: {}
