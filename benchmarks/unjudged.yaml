# The figures of docs/unjudged.md: a reader is trained on FairytaleQA's train split, with its qrels hidden and with them.
extends: unjudged
train:
  label: {documents: data/fairytaleqa, split: train, writer: null, queries: 4000}
  dev: null
experiment:
  title: Training without judgments
  timed: false
  depths: 20
  measures: [nDCG@10]
  datasets:
    FairytaleQA: {collection: data/fairytaleqa, split: dev}
  systems:
    start: {ranker: {model: cross-encoder/ms-marco-MiniLM-L6-v2}}
    model-labelled: {trained: {}}
    the set's labels:
      trained:
        changes:
          label: null
          data: [{collection: data/fairytaleqa, queries: 3600, depth: 10}]
          reader: {teacher: null}
