# The figures of docs/unjudged.md: a reader is trained on FairytaleQA's train split, with its qrels hidden and with them.
extends: unjudged
train:
  label:
    documents: data/fairytaleqa
    split: train
    writer: null
    queries: 1300
    depth: 5
    teacher: {dtype: int8, blocks: 1, reread: [{blocks: 4, within: 5}]}
  reader:
    model: &start cross-encoder/ms-marco-MiniLM-L2-v2
    teacher: {ranker: {dtype: int8}}
    sft: {batch_size: 8}
  dev: null
experiment:
  title: Training without judgments
  timed: false
  depths: 10
  measures: [nDCG@10]
  datasets:
    FairytaleQA: {collection: data/fairytaleqa, split: dev, queries: 400}
  systems:
    start: {ranker: {model: *start}}
    start, with longer summaries: {ranker: {model: *start, min_gain: 0.0002}}
    model-labelled: {trained: {}}
    the set's labels:
      trained:
        changes:
          label: null
          data: [{collection: data/fairytaleqa, queries: 1170, depth: 10}]
          reader: {teacher: null}
