# The paper's Table 3: the time to summarize one query's 100 documents, beside the quality that it buys.
extends: paper-bm25
experiment:
  title: "Table 3: the summarizers' latency"
  baseline: Untrained 72B
  systems:
    SumRank 3B: {trained: {}}
    SumRank 7B: {trained: {recipe: paper-7b}}
    Untrained 72B: {summarizer: {model: {name: Qwen/Qwen2.5-72B-Instruct, mesh: {tensor: -1}}}}
  paper:
    recipe: paper-table3
    figures:
      nDCG@10:
        SumRank 3B: {DL19: 67.06, DL20: 62.99, DL21: 68.09, DL22: 42.22, DL23: 43.76, mean: 56.82}
        SumRank 7B: {DL19: 67.30, DL20: 62.95, DL21: 69.30, DL22: 42.74, DL23: 44.31, mean: 57.32}
        Untrained 72B: {mean: 56.99}
      AP@100:
        SumRank 3B: {DL19: 28.53, DL20: 42.83, DL21: 25.43, DL22: 10.67, DL23: 14.85, mean: 24.46}
        SumRank 7B: {DL19: 28.81, DL20: 42.66, DL21: 25.96, DL22: 10.96, DL23: 14.95, mean: 24.67}
      summarizing:
        SumRank 3B: {mean: 1.95}
        SumRank 7B: {mean: 6.98}
        Untrained 72B: {mean: 83}
    differences:
      hardware: >-
        The paper doesn't say what it timed on, so its seconds and ours don't compare. Our 72B takes all of the host's
        devices.
