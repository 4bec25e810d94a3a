# The paper's datasets and its BM25 row, which paper-table1, 2 and 3 extend. It loads no model, so it is the way to
# check the downloads first. The figures are from arXiv 2603.24204v1.
extends: paper-3b
max_unusable: 0.25  # ours: a stray answer shouldn't stop days of work
experiment:
  title: BM25 on TREC DL documents
  datasets:
    DL19: {collection: dl19, first_stage: {kind: pyserini}}
    DL20: {collection: dl20, first_stage: {kind: pyserini}}
    DL21: {collection: dl21, first_stage: {kind: pyserini}}
    DL22: {collection: dl22, first_stage: {kind: pyserini}}
    DL23: {collection: dl23, first_stage: {kind: pyserini}}
  depths: 100
  systems:
    BM25: {rerank: false}
  paper:
    recipe: paper-bm25
    datasets: [DL19, DL20, DL21, DL22, DL23]
    figures:
      nDCG@10:
        BM25: {DL19: 51.76, DL20: 52.86, DL21: 51.16, DL22: 29.93, DL23: 29.46, mean: 43.03}
      AP@100:
        BM25: {DL19: 24.34, DL20: 37.93, DL21: 21.26, DL22: 8.01, DL23: 10.46, mean: 20.40}
    differences:
      BM25: >-
        Whole documents, k1=0.9 and b=0.4, with grade 1 and up as relevant for MAP. The paper doesn't say so, but its
        row equals the one that Pyserini publishes for these settings.
      prompts: The wording of the summarizer's and the ranker's prompts is ours.
      lengths: The paper states none. We read 8,192 tokens of a document, and write at most 256.
      training: >-
        The paper states no batch sizes or schedule, and leaves parts of GRPO open. paper-3b marks each of our choices.
      unusable answers: >-
        A window whose answer names no passage keeps its order. More than a quarter of a list's stop the experiment.
