# The paper's Table 2: ablations of the 3B summarizer. All but "No SFT" share one teacher's data and one SFT run.
extends: paper-bm25
experiment:
  title: "Table 2: ablations of SumRank 3B"
  baseline: SumRank 3B
  systems:
    SumRank 3B: {trained: {}}
    No SFT: {trained: {changes: {sft: null}}}
    No GRPO: {trained: {stage: sft}}
    Background of FirstP-128:
      trained: {changes: {lists: {background: {kind: firstp, tokens: 128, tokenizer: Qwen/Qwen2.5-32B-Instruct}}}}
    Background of FirstP-256:
      trained: {changes: {lists: {background: {kind: firstp, tokens: 256, tokenizer: Qwen/Qwen2.5-32B-Instruct}}}}
    Refreshed background: {trained: {changes: {grpo: {refresh_background: true}}}}
  paper:
    recipe: paper-table2
    figures:
      nDCG@10:
        SumRank 3B: {DL19: 67.06, DL20: 62.99, DL21: 68.09, DL22: 42.22, DL23: 43.76, mean: 56.82}
        No SFT: {mean: 55.88}
        No GRPO: {mean: 54.92}
        Background of FirstP-128: {mean: 54.88}
        Background of FirstP-256: {mean: 54.92}
        Refreshed background: {mean: 56.32}
      AP@100:
        SumRank 3B: {DL19: 28.53, DL20: 42.83, DL21: 25.43, DL22: 10.67, DL23: 14.85, mean: 24.46}
