# The run that made the built-in adapters: train-small, cut to about two hours on two CPU cores. That is too little to train
# from the base models, so each continues from an adapter in start/: version 0.1.0's two, and a reader from train-reader.
# Each collection is a BEIR folder under data/, with an evidence.jsonl. The adapters' cards describe them.
extends: train-small
train:
  seed: 1  # so that other queries are drawn than for the earlier adapters
  data:
    - {collection: data/fairytaleqa, evidence: true, queries: 3000, depth: 8}
    - {collection: data/qmsum, evidence: true, alike: "ES|IS|TS"}
    - {collection: data/squad-articles, evidence: true, queries: 700, depth: 8}
    - {collection: data/trials, evidence: true, depth: 8}
    - {collection: data/wice, evidence: true, depth: 8}
  reader:
    model: start/reader
    queries: 2100
    other_blocks: 2
    negatives: 2
    sft: {batch_size: 8, epochs: 1, learning_rate: 4.0e-4}
  ranker:
    model: {adapter: start/ranker}
    queries: 900
    sft: {batch_size: 6, epochs: 1, learning_rate: 5.0e-4}
  policy: {adapter: start/summarizer}
  teach: {pairs: 1700}
  sft: {from_ranker: false, batch_size: 4, learning_rate: 5.0e-4}
  lists: {queries: 80}
  grpo: {batch_size: 4}
  dev:
    data:
      - {collection: data/fairytaleqa, queries: 60, depth: 4}
      - {collection: data/qmsum, queries: 50, depth: 4}
      - {collection: data/squad-articles, queries: 15, depth: 4}
      - {collection: data/trials, queries: 20, depth: 4}
      - {collection: data/wice, queries: 15, depth: 4}
