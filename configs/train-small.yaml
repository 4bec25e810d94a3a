# Train LoRA adapters on SmolLM2-135M, from public data, in a few hours on a laptop or minutes on a GPU:
# a listwise ranker, and a summarizer through all three stages. The settings are a starting point, not tuned.
train:
  policy:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    lora: {rank: 16}
    prompt:
      system: Copy what answers the query.
      template: "Query: {query}\n\nDocument:\n{document}"
      document_tokens: 256
    max_tokens: 64
  data:
    - {collection: fairytaleqa, evidence: true, queries: 4000}
    # QMSum's product meetings all design one remote control, so one may well answer another's query.
    - {collection: qmsum, evidence: true, alike: "ES|IS|TS"}
  teach:
    teacher:
      kind: key-sentences
      ranker: {kind: cross-encoder}
      words: 32
    pairs: 6000
    refuse_negatives: true
  sft: {batch_size: 8, learning_rate: 1.0e-3, schedule: cosine, warmup: 0.05, dev_every: 250, save_minutes: 3}
  lists: {queries: 400, size: 6}
  grpo:
    ranker: {kind: cross-encoder}
    reward: {support_weight: 0.5}
    batch_size: 4
    learning_rate: 5.0e-5
    beta: 0.02
    dev_every: 50
    save_minutes: 3
  ranker:
    model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora: {rank: 16}}
    prompt:
      system: Order the passages.
      template: "Query: {query}\n\n{passages}\n\nQuery: {query}"
      identifiers: letters
      passage_tokens: 64
    summarizer:
      kind: key-sentences
      ranker: {kind: block-matching}
      words: 32
    teacher: {kind: cross-encoder}
    sft: {batch_size: 4, learning_rate: 1.0e-3, schedule: cosine, warmup: 0.05, dev_every: 250, save_minutes: 3}
  dev:
    data:
      - {collection: fairytaleqa, queries: 20, depth: 10}
      - {collection: qmsum, queries: 20, depth: 10}
