# Trains a reader on your own files, with no judgments. A larger cross-encoder gives the labels, which are model-labelled.
#   --set train.label.documents=FOLDER                              a language model writes the queries
#   --set train.label.topics=FILE --set train.label.writer=null     or use your own
# Then rerank with --config unjudged --set ranker.model=OUTPUT, or name OUTPUT as any recipe's reader.
summarizer: {kind: whole}
ranker: {kind: reader, match_weight: 6, softness: 2}
train:
  label:
    writer: {model: {name: HuggingFaceTB/SmolLM2-1.7B-Instruct}}
    teacher:
      kind: cross-encoder
      model: &teacher cross-encoder/ms-marco-MiniLM-L12-v2
      blocks: 4
      match_weight: 6
      softness: 2
    depth: 10
  data: [{collection: model-labelled}]
  reader:
    teacher: {kind: key-sentences, ranker: {kind: cross-encoder, model: *teacher}, words: 20}
    sft: {batch_size: 16, learning_rate: 1.0e-3, schedule: cosine, warmup: 0.05}
  sft: null
  grpo: null
  dev:
    data: [{collection: model-labelled, depth: 10, queries: 100}]
