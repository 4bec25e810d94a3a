# Trains the default recipe's two LoRA adapters on SmolLM2-135M, from public data:
# a listwise ranker, and a summarizer through all three stages.
train:
  policy:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    lora: {rank: 8, alpha: 16}
    prompt:
      system: Copy what answers the query.
      template: "Query: {query}\n\n{document}\n\nQuery: {query}"
      document_tokens: 192
      block_words: 60
    max_tokens: 56
  data:
    - {collection: fairytaleqa, evidence: true, queries: 2600}
    # QMSum's product meetings all design one remote control, so one may well answer another's query.
    - {collection: qmsum, evidence: true, alike: "ES|IS|TS"}
    - {collection: squad, evidence: true, queries: 900}
  teach:
    teacher:
      kind: key-sentences
      ranker: {kind: cross-encoder}
      words: 32
      skip_short_lines: true
    pairs: 9200
    refuse_negatives: true
  sft:
    from_ranker: true
    paired: true
    first_token_weight: 8
    batch_size: 4
    learning_rate: 5.0e-4
    schedule: cosine
    warmup: 0.02
    micro_batch_tokens: 1024
    dev_every: 1000  # the dev sample is too small to tell checkpoints apart, so only the last one is scored
    save_minutes: 3
  lists:
    queries: 700
    size: 6
    # The policy refuses most negatives, and among refusals any summary wins. These sentences compete with it.
    background: {kind: key-sentences, ranker: {kind: block-matching}, words: 32, blocks: 2}
  grpo:
    ranker: {kind: cross-encoder}
    reward: {support_weight: 0.5}
    batch_size: 4
    learning_rate: 1.0e-4
    schedule: cosine
    warmup: 0.05
    beta: 0.02
    dev_every: 1000
    save_minutes: 3
  ranker:
    model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora: {rank: 8, alpha: 16}}
    prompt:
      system: Order the passages.
      template: "Query: {query}\n\n{passages}\n\nQuery: {query}"
      identifiers: letters
      identifier_place: after
      passage_tokens: 56
    summarizer:
      kind: key-sentences
      ranker: {kind: block-matching}
      words: 32
      blocks: 2
    teacher: {kind: cross-encoder}
    sft: {batch_size: 4, learning_rate: 1.0e-3, schedule: cosine, warmup: 0.05, dev_every: 1000, save_minutes: 3}
  dev:
    data:
      - {collection: fairytaleqa, queries: 24, depth: 8}
      - {collection: qmsum, queries: 24, depth: 8}
    rankers: [{kind: cross-encoder}, {kind: block-matching}]
