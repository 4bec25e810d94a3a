# The paper's Table 1: every summarizer, under one listwise ranker. docs/experiments.md says what it takes to run.
extends: paper-bm25
experiment:
  title: "Table 1: summarizers on TREC DL documents"
  systems:
    FirstP-128: {summarizer: {kind: firstp, tokens: 128, tokenizer: Qwen/Qwen2.5-32B-Instruct}}
    FirstP-256: {summarizer: {kind: firstp, tokens: 256, tokenizer: Qwen/Qwen2.5-32B-Instruct}}
    FirstP-512: {summarizer: {kind: firstp, tokens: 512, tokenizer: Qwen/Qwen2.5-32B-Instruct}}
    BART: {summarizer: {kind: seq2seq, model: facebook/bart-large-cnn}}
    LED: {summarizer: {kind: seq2seq, model: allenai/led-large-16384-arxiv, document_tokens: 8192, max_tokens: 256}}
    PEGASUS: {summarizer: {kind: seq2seq, model: google/pegasus-cnn_dailymail}}
    Untrained 3B: {}
    Untrained 7B: {summarizer: {model: {name: Qwen/Qwen2.5-7B-Instruct}}}
    SumRank 3B: {trained: {}}
    SumRank 7B: {trained: {recipe: paper-7b}}
  paper:
    recipe: paper-table1
    figures:
      nDCG@10:
        FirstP-128: {DL19: 64.41, DL20: 61.60, DL21: 66.84, DL22: 40.82, DL23: 42.39, mean: 55.21}
        FirstP-256: {DL19: 65.22, DL20: 61.07, DL21: 67.56, DL22: 40.66, DL23: 41.58, mean: 55.22}
        FirstP-512: {DL19: 65.94, DL20: 61.25, DL21: 67.20, DL22: 39.82, DL23: 41.14, mean: 55.07}
        BART: {DL19: 62.05, DL20: 61.48, DL21: 67.53, DL22: 40.07, DL23: 41.66, mean: 54.56}
        LED: {DL19: 59.80, DL20: 57.82, DL21: 67.22, DL22: 40.18, DL23: 41.36, mean: 53.28}
        PEGASUS: {DL19: 62.02, DL20: 60.83, DL21: 67.53, DL22: 40.46, DL23: 41.84, mean: 54.54}
        Untrained 3B: {DL19: 58.97, DL20: 54.45, DL21: 63.67, DL22: 37.17, DL23: 35.52, mean: 49.96}
        Untrained 7B: {DL19: 59.72, DL20: 62.03, DL21: 66.15, DL22: 35.40, DL23: 40.24, mean: 52.71}
        SumRank 3B: {DL19: 67.06, DL20: 62.99, DL21: 68.09, DL22: 42.22, DL23: 43.76, mean: 56.82}
        SumRank 7B: {DL19: 67.30, DL20: 62.95, DL21: 69.30, DL22: 42.74, DL23: 44.31, mean: 57.32}
      AP@100:
        FirstP-128: {DL19: 27.94, DL20: 42.33, DL21: 24.94, DL22: 10.11, DL23: 14.07, mean: 23.88}
        FirstP-256: {DL19: 27.53, DL20: 41.60, DL21: 24.68, DL22: 10.46, DL23: 13.94, mean: 23.64}
        FirstP-512: {DL19: 27.54, DL20: 41.29, DL21: 24.78, DL22: 10.11, DL23: 13.92, mean: 23.53}
        BART: {DL19: 26.79, DL20: 41.29, DL21: 25.14, DL22: 10.13, DL23: 14.32, mean: 23.53}
        LED: {DL19: 24.77, DL20: 38.80, DL21: 25.06, DL22: 10.11, DL23: 14.11, mean: 22.57}
        PEGASUS: {DL19: 26.66, DL20: 41.29, DL21: 25.13, DL22: 10.13, DL23: 14.28, mean: 23.50}
        Untrained 3B: {DL19: 27.32, DL20: 37.05, DL21: 23.90, DL22: 9.50, DL23: 12.70, mean: 22.09}
        Untrained 7B: {DL19: 25.88, DL20: 42.45, DL21: 24.40, DL22: 9.15, DL23: 13.50, mean: 23.08}
        SumRank 3B: {DL19: 28.53, DL20: 42.83, DL21: 25.43, DL22: 10.67, DL23: 14.85, mean: 24.46}
        SumRank 7B: {DL19: 28.81, DL20: 42.66, DL21: 25.96, DL22: 10.96, DL23: 14.95, mean: 24.67}
    differences:
      baselines: The checkpoints of BART, LED and PEGASUS are our choice. FirstP counts the ranker's tokens.
