# Trains the default recipe's three models from public data: the reader, and two LoRA adapters on SmolLM2-135M, a
# listwise ranker and a summarizer that quotes.
train:
  data:
    - {collection: fairytaleqa, evidence: true, queries: 5000, depth: 8}
    # QMSum's product meetings all design one remote control, so one may well answer another's query.
    - {collection: qmsum, evidence: true, alike: "ES|IS|TS"}
    - {collection: squad, evidence: true, queries: 3000, depth: 8}
    - {collection: trials, evidence: true, depth: 8}
    - {collection: wice, evidence: true, depth: 8}
  reader:
    rank: 32
    alpha: 32
    other_blocks: 3
    negatives: 3
    match_weight: 8
    sft: {batch_size: 16, epochs: 2, learning_rate: 1.0e-3, schedule: cosine, warmup: 0.05, dev_every: 600}
  ranker:
    model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora: {rank: 8, alpha: 16}}
    prompt:
      system: Order the passages.
      template: "Query: {query}\n\n{passages}\n\nQuery: {query}"
      identifiers: letters
      identifier_place: after
      passage_tokens: 56
    summarizer: {kind: key-sentences, ranker: {kind: block-matching}, words: 40, blocks: 2}
    teacher: {kind: cross-encoder}
    vary: true
    sft: {batch_size: 32, epochs: 2, learning_rate: 2.0e-3, schedule: cosine, warmup: 0.05, dev_every: 1000}
  policy:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    lora: {rank: 8, alpha: 16}
    mode: quote
    shortlist: &reader {kind: reader, blocks: 4, match_weight: 8, softness: 2}
    prompt:
      system: Copy what answers the query.
      template: "Query: {query}\n\n{document}\n\nQuery: {query}"
      document_tokens: 192
    max_tokens: 56
  teach:
    teacher: {kind: key-sentences, ranker: {kind: cross-encoder}, words: 32}
    from_evidence: true
    refuse_negatives: true
    pairs: 24000
    negative_share: 0.6
  sft:
    from_ranker: true
    paired: true
    vary: true
    first_token_weight: 4
    batch_size: 16
    learning_rate: 1.0e-3
    schedule: cosine
    warmup: 0.03
    dev_every: 1000
  lists:
    queries: 1000
    size: 6
    # The policy refuses most negatives, and among refusals any summary wins. These sentences compete with it.
    background: {kind: key-sentences, ranker: {kind: block-matching}, words: 32, blocks: 2}
  grpo:
    ranker: {kind: cross-encoder}
    reward: [{kind: rank}, {kind: evidence}]
    dynamic_sampling: 1
    vary: true
    updates: 1
    batch_size: 16
    learning_rate: 2.0e-4
    schedule: cosine
    warmup: 0.05
    beta: 0
    dev_every: 1000
  dev:
    data:
      - {collection: fairytaleqa, queries: 150, depth: 6}
      - {collection: qmsum, queries: 100, depth: 6}
      - {collection: trials, depth: 6}
      - {collection: wice, queries: 50, depth: 6}
    # Without the default's fusion, so that the score shows what the two LLMs do on their own.
    pipeline:
      shortlist: {ranker: *reader, depth: 6}
      summarizer: {kind: llm, model: {name: "built-in:summarizer"}, refuse_above: 0.9}
      ranker: {kind: listwise, model: {name: "built-in:ranker"}, mode: constrained}
