# For a CPU: each document's best-matching blocks, read by a small cross-encoder.
summarizer: {kind: best-blocks, blocks: 4}
ranker: {kind: cross-encoder, blocks: 4}
