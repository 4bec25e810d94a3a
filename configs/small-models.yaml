# Every kind of ranker, on models small enough for a CPU, and on a sample small enough for a few minutes of two cores.
# For figures to rely on, take all queries: --set experiment.datasets.QMSum.queries=null, and likewise FairytaleQA.
summarizer: {kind: best-blocks, blocks: 1, block_words: 40}
experiment:
  title: Small models on FairytaleQA and QMSum
  datasets:
    FairytaleQA: {collection: fairytaleqa, queries: 16}
    QMSum: {collection: qmsum, queries: 16}
  depths: 10
  stability_queries: 2
  systems:
    BM25: {rerank: false}
    Cross-encoder recipe: {recipe: cross-encoder}
    FirstP-128: {recipe: firstp}
    Cross-encoder:
      ranker: {kind: cross-encoder, model: cross-encoder/ms-marco-MiniLM-L6-v2}
    Late interaction:  # MaxSim over a sentence encoder, which wasn't trained for it as ColBERT is
      ranker: {kind: late-interaction, model: sentence-transformers/all-MiniLM-L6-v2}
    Query likelihood:
      ranker: {kind: query-likelihood, model: &smollm2 {name: HuggingFaceTB/SmolLM2-135M-Instruct}}
    Yes or no:
      ranker: {kind: yes-no, model: *smollm2}
    Pairwise, top 4:
      ranker: {kind: cascade, stages: [{ranker: {kind: pairwise, model: *smollm2}, depth: 4}]}
    Listwise:
      ranker: {kind: listwise, model: *smollm2, mode: constrained}
