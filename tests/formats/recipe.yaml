# What made version-1.tar.xz, and so what must find all of its work done.
train:
  policy:
    name: "random:tiny"
    dtype: float32
    mesh: {fsdp: 1}
    lora: {rank: 2, alpha: 4}
    prompt: {template: "{query}\n{document}", document_tokens: 48}
    max_tokens: 8
  data: [{collection: toy, depth: 3}]
  teach:
    teacher: {kind: firstp, tokens: 6, tokenizer: "random:tiny"}
    pairs: 8
  sft: {batch_size: 4, learning_rate: 0.01}
  lists: {queries: 2, size: 3}
  grpo: {ranker: {kind: block-matching}, batch_size: 2, rollouts: 4, learning_rate: 0.01}
  ranker:
    model: {name: "random:tiny", dtype: float32, mesh: {fsdp: 1}}
    summarizer: {kind: best-blocks}
    queries: 2
    max_size: 3
    sft: {batch_size: 2, learning_rate: 0.01}
  dev:
    data: [{collection: toy, depth: 3, queries: 2}]
