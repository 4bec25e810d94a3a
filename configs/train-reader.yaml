# Trains a reader alone, on fewer queries than train-small, so that a CPU can do it.
extends: reader
train:
  data:
    - {collection: fairytaleqa, queries: 900, depth: 8}
    # QMSum's product meetings all design one remote control, so one may well answer another's query.
    - {collection: qmsum, queries: 500, alike: "ES|IS|TS"}
    - {collection: squad, queries: 900, depth: 8}
    - {collection: trials, queries: 550, depth: 8}
    - {collection: wice, queries: 326, depth: 8}
  reader:
    match_weight: 8
    sft: {batch_size: 8, learning_rate: 1.0e-3, schedule: cosine, warmup: 0.05, save_minutes: 3}
  sft: null
  grpo: null
