# Qwen3-Reranker on each document's best blocks. The template is the one that its makers trained it with.
summarizer: {kind: best-blocks, blocks: 4}
ranker:
  kind: yes-no
  model: {kind: local, name: Qwen/Qwen3-Reranker-0.6B}
  prompt:
    chat: false
    answers: ["yes", "no"]
    passage_tokens: 1024
    template: "<|im_start|>system\n\
      Judge whether the Document meets the requirements based on the Query and the Instruct provided. \
      Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n\
      <|im_start|>user\n\
      <Instruct>: Given a web search query, retrieve relevant passages that answer the query\n\
      <Query>: {query}\n\
      <Document>: {passage}<|im_end|>\n\
      <|im_start|>assistant\n<think>\n\n</think>\n\n"
