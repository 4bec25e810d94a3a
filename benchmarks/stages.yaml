# What each LLM stage of train-small learns, for docs/quality.md. seed0/ and seed1/ are the outputs of
#   sumrank train all --config train-small --set train.seed=N --output seedN
experiment:
  title: The LLM stages on their own
  timed: false
  depths: 20
  measures: [nDCG@10]
  datasets:
    QMSum: {collection: data/qmsum, shuffle: true}
    FairytaleQA: {collection: data/fairytaleqa, queries: 300, shuffle: true}
  systems:
    BM25: {rerank: false}
    listwise alone:
      summarizer: {kind: key-sentences, ranker: {kind: block-matching}, words: 40, blocks: 2}
      ranker: &ranker0 {kind: listwise, model: {name: seed0/ranker}, mode: constrained}
    seed 0:  # the summaries alone order the shortlist
      shortlist: {ranker: {kind: reader, model: seed0/reader, match_weight: 8, softness: 2}, depth: 5}
      summarizer: {kind: llm, refuse_above: 0.9}
      ranker: *ranker0
      sweep: {summarizer.model.name: [seed0/sft, seed0/grpo]}
    seed 1:
      shortlist: {ranker: {kind: reader, model: seed1/reader, match_weight: 8, softness: 2}, depth: 5}
      summarizer: {kind: llm, refuse_above: 0.9}
      ranker: {kind: listwise, model: {name: seed1/ranker}, mode: constrained}
      sweep: {summarizer.model.name: [seed1/sft, seed1/grpo]}
