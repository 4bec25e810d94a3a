# No model and no download, for any language: BM25 over each document's best blocks.
summarizer: {kind: best-blocks, blocks: 4}
ranker: {kind: block-matching}
