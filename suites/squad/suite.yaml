# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >
  DistilBERT on questions in SQuAD's format. The data is not shipped: pass --var data=dev-v1.1.json from
  https://rajpurkar.github.io/SQuAD-explorer/, or xquad.en.json from https://github.com/google-deepmind/xquad.
  Both were labelled by the annotators of Rajpurkar et al. (2016).

vars:
  data: null
  f1: 75%                                  # XQuAD accepts one answer to a question; SQuAD's several give more
  match: 65%
  loses: 3%                                # of F1 at most, in int8
  repo: distilbert/distilbert-base-cased-distilled-squad
  revision: 564e9b582944a57a3e586bbb98fd6f0a4118db7f
  tokens: [{batch: 2}, {tokens: 8}]
  fp32:
    build: ../_recipes/checkpoints.py:export
    files: [../_recipes]
    args:
      checkpoint: {repo: "${repo}", revision: "${revision}", task: QuestionAnswering}
      inputs: {input_ids: "${tokens}", attention_mask: "${tokens}"}
      outputs: [start_logits, end_logits]
  int8: {build: ../_recipes/checkpoints.py:quantise_products, files: [../_recipes], args: {source: "${fp32}"}}

defaults:
  timeout: 7200
  dataset: {format: squad, file: "${data}", tokenizer: "hf://${repo}@${revision}/tokenizer.json"}

cases:
  - name: float32
    description: The export finds the answers.
    model: ${fp32}
    compare:
      - {mode: answer_f1, min: "${f1}"}
      - {mode: answer_match, min: "${match}"}

  - name: int8
    description: With 95% confidence, int8 loses little of that.
    model: ${int8}
    reference: {model: "${fp32}"}
    compare: {mode: answer_f1, max_drop: "${loses}", confidence: 0.95}
