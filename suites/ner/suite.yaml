# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >
  dslim/bert-base-NER on CoNLL-2003, labelled by the annotators of Tjong Kim Sang and De Meulder (2003).
  The data is not shipped: see https://www.clips.uantwerpen.be/conll2003/ner/ and pass --var data=eng.testb,
  or any file in that format with the same tags.

vars:
  data: null
  f1: 90.8%                                # the model's card gives 91.3% on the test set
  keeps: 97%                               # of float32's F1, in int8
  repo: dslim/bert-base-NER
  revision: d1a3e8f13f8c3566299d95fcfc9a8d2382a9affc
  tokens: [{batch: 2}, {tokens: 8}]
  fp32:
    build: ../_recipes/checkpoints.py:export
    files: [../_recipes]
    args:
      checkpoint: {repo: "${repo}", revision: "${revision}", task: TokenClassification}
      inputs: {input_ids: "${tokens}", attention_mask: "${tokens}"}
      outputs: [logits]
  int8: {build: ../_recipes/checkpoints.py:quantise_products, files: [../_recipes], args: {source: "${fp32}"}}

defaults:
  timeout: 3600
  dataset:
    format: conll
    file: ${data}
    tokenizer: hf://${repo}@${revision}/vocab.txt
    classes: [O, B-MISC, I-MISC, B-PER, I-PER, B-ORG, I-ORG, B-LOC, I-LOC]

cases:
  - name: float32
    description: The export reaches the published F1.
    model: ${fp32}
    compare: {mode: entity_f1, min: "${f1}"}

  - name: int8
    description: With 95% confidence, int8 keeps nearly all of that.
    model: ${int8}
    reference: {model: "${fp32}"}
    compare: {mode: entity_f1, min_relative: "${keeps}", confidence: 0.95}
