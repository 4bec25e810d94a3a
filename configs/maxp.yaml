# Baseline: a document scores as the best of its 3 best-matching blocks, by the cross-encoder alone.
summarizer: {kind: best-blocks, blocks: 3}
ranker: {kind: cross-encoder, model: cross-encoder/ms-marco-MiniLM-L6-v2, blocks: 3}
