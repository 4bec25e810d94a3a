# An experiment in a minute or two, with no download: a random model on a made-up collection, with one system that is
# trained first. It shows that the machinery runs. The figures mean nothing.
extends: tiny
experiment:
  title: A tiny experiment
  datasets:
    toy dev: {collection: toy, split: dev}
    toy test: {collection: toy}
  depths: 8
  stability_queries: 2
  systems:
    BM25: {rerank: false}
    FirstP:
      summarizer: {kind: firstp, tokenizer: "random:tiny"}
      sweep: {summarizer.tokens: [16, 64]}
    Listwise:
      summarizer: {kind: best-blocks}
      ranker: {kind: listwise, model: {name: "random:tiny"}, mode: constrained, window: 4}
    Untrained: {}
    SFT: {trained: {stage: sft}}
    SFT and GRPO: {trained: {}}
