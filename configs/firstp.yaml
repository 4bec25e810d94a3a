# Baseline: the cross-encoder reads the first 128 tokens of each document.
summarizer: {kind: firstp, tokens: 128}
ranker: {kind: cross-encoder, model: cross-encoder/ms-marco-MiniLM-L6-v2}
