# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >
  DistilBERT on the SST-2 validation set, labelled by the annotators of Socher et al. (2013).
  The data is not shipped: download SST-2 from https://gluebenchmark.com/tasks and pass --var data=SST-2/dev.tsv,
  or use the validation Parquet file of https://huggingface.co/datasets/stanfordnlp/sst2.

vars:
  data: null
  repo: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  revision: 714eb0fa89d2f80546fda750413ed43d93601a13
  checkpoint: {repo: "${repo}", revision: "${revision}", task: SequenceClassification}
  tokens: [{batch: 2}, {tokens: 8}]
  fp32:
    build: ../_recipes/checkpoints.py:export
    files: [../_recipes]
    args: {checkpoint: "${checkpoint}", inputs: {input_ids: "${tokens}", attention_mask: "${tokens}"}, outputs: [logits]}
  int8: {build: ../_recipes/checkpoints.py:quantise, files: [../_recipes], args: {source: "${fp32}"}}

defaults:
  timeout: 1200
  dataset: &sentences
    format: text
    file: ${data}
    column: sentence
    label: label
    tokenizer: hf://${repo}@${revision}/vocab.txt
    batch: 4

cases:
  - name: pytorch
    description: The checkpoint itself gets the published 794 of 872.
    runtime: torch
    model: ../_recipes/checkpoints.py:load
    options: {args: "${checkpoint}"}
    compare: {mode: top_k, min_accuracy: 91%}

  - name: exported
    description: The ONNX export is as accurate, and its logits are PyTorch's.
    matrix: {runtime: [onnxruntime, openvino]}
    overrides:
      - {when: {runtime: openvino}, if_unavailable: skip}
    model: ${fp32}
    reference: {runtime: torch, model: "../_recipes/checkpoints.py:load", options: {args: "${checkpoint}"}}
    compare:
      - {mode: top_k, min_accuracy: 91%}
      - {mode: tolerance, atol: 1e-3}

  - name: int8
    description: With 95% confidence, int8 keeps 97% of float32's accuracy. These 872 samples are too few to show 99%.
    model: ${int8}
    reference: {model: "${fp32}"}
    dataset: {<<: *sentences, batch: 1}  # dynamic int8 picks its scales per batch
    compare:
      - {mode: top_k, min_relative: 97%, confidence: 0.95}
      - {mode: top_k, min_accuracy: 89%}
