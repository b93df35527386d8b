# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >
  Does all-MiniLM-L6-v2 find the same documents in int8 as in float32, and can it search float32's index?
  The default data is small, model-written and model-labelled. Pass your own BEIR folder with --var data=FOLDER.

vars:
  data: household                          # it holds corpus.jsonl, queries.jsonl and qrels/test.tsv
  split: test
  keeps: 95%                               # of float32's scores; a thousand queries can bear 99%
  shares: 80%                              # of float32's ten best documents, at least
  hub: hf://Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9
  fp32: ${hub}/onnx/model.onnx
  int8: ${hub}/onnx/model_quantized.onnx

defaults:
  model: ${int8}
  pool: mean
  reference: {model: "${fp32}"}
  timeout: 86400
  allow_warnings: [cut-text]               # the model was made for 256 tokens
  dataset: &judged
    format: retrieval
    corpus: ${data}/corpus.jsonl
    queries: ${data}/queries.jsonl
    qrels: ${data}/qrels/${split}.tsv
    tokenizer: ${hub}/tokenizer.json
    max_length: 256
    batch: 16
  compare:
    - {mode: ndcg, min_relative: "${keeps}"}
    - {mode: mrr, min_relative: "${keeps}"}
    - {mode: recall, min_relative: "${keeps}"}

cases:
  - name: finds-what-is-relevant
    description: int8 embeds the queries and the documents, and finds the relevant ones as well as float32 does.

  - name: keeps-the-index
    description: int8 embeds only the queries, and searches the documents as float32 has embedded them.
    dataset: {<<: *judged, index: reference}

  - name: finds-the-same-documents
    description: Relevant or not, most of the ten best documents stay the same.
    dataset: {<<: *judged, qrels: null}
    compare: {mode: recall, min: "${shares}"}
