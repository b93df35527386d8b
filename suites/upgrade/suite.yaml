# yaml-language-server: $schema=../../schemas/suite.schema.json
description: all-MiniLM-L6-v2 on the installed ONNX Runtime, against other versions of it.

vars:
  versions: [1.31.1]                       # name your own: --var 'versions=[1.22.0, 1.26.0]'
  hub: hf://Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9
  fp32: ${hub}/onnx/model.onnx
  int8: ${hub}/onnx/model_quantized.onnx
  atol: 1e-3
  slower: 1.25

defaults:
  model: ${fp32}
  timeout: 120
  matrix:
    precision: [fp32, int8]
    version: ${versions}
  overrides:
    - {when: {precision: int8}, model: "${int8}"}
  reference:
    environment:
      packages:
        - onnxruntime==${version}
        - numpy<2; python_version < "3.13"  # Versions before 1.19 need it.
  dataset:
    format: text
    file: ../bert/sentences.tsv
    column: sentence
    tokenizer: ${hub}/tokenizer.json
    batch: 10

cases:
  - name: same-numbers
    description: No output moves by more than rounding.
    compare: {mode: tolerance, atol: "${atol}"}

  - name: same-meaning
    description: Every sentence's embedding points the same way, even where the numbers moved.
    pool: mean
    compare: {mode: cosine, per: row, min: 0.98}

  - name: no-slower-and-no-leak
    description: Each version is timed in its own process, in pairs with the installed one.
    tags: [speed]
    compare: {mode: cosine, min: 0.98}
    benchmark: {iterations: 40, max_ratio: "${slower}", max_growth: 20MiB}
