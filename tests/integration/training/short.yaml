# Every stage in a few steps. Compiling takes most of the time, so small batches keep the number of shapes low.
summarizer:
  kind: llm
  model: {name: "random:tiny"}
  max_tokens: 24
ranker: {kind: block-matching}
train:
  policy:
    name: "random:tiny"
    prompt: {template: "{query}\n{document}", document_tokens: 64}
    max_tokens: 24
    prefill_tokens: 128
    max_sequences: 8
  data: [{collection: toy, depth: 4}]
  teach:
    teacher: {kind: firstp, tokens: 12, tokenizer: "random:tiny"}
    pairs: 64
    refuse_negatives: true
  sft: {epochs: 4, batch_size: 16, learning_rate: 0.01, micro_batch_tokens: 128}
  lists: {queries: 8, size: 4}
  grpo:
    ranker: {kind: block-matching}
    epochs: 2
    batch_size: 4
    rollouts: 4
    learning_rate: 0.001
    micro_batch_tokens: 256
  dev:
    data: [{collection: toy, depth: 4, queries: 4}]
