# yaml-language-server: $schema=../../schemas/suite.schema.json
description: all-MiniLM-L6-v2, a BERT that turns a sentence into an embedding, in float32 and in int8.

vars:
  hub: hf://Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9
  fp32: ${hub}/onnx/model.onnx             # try your own: --var fp32=my/model.onnx
  int8: ${hub}/onnx/model_quantized.onnx

defaults:
  model: ${fp32}
  timeout: 120
  dataset: &sentences
    format: text
    file: sentences.tsv                    # 100 model-written, model-labelled sentences on five topics
    column: sentence
    tokenizer: ${hub}/tokenizer.json
    batch: 10

cases:
  - name: two-runs-agree
    description: The same sentences give the same bits.
    reference: {}
    compare: exact

  - name: optimised-matches-unoptimised
    description: ONNX Runtime's fusions change the rounding and nothing else.
    reference: {options: {graph_optimization_level: disable}}
    compare: {mode: tolerance, atol: 1e-4}

  - name: batch-and-padding-change-nothing
    description: Each sentence gives the same alone as it does padded, in a batch of ten.
    reference: {batch: 1}
    compare: {mode: tolerance, atol: 1e-4}

  - name: openvino-matches-onnxruntime
    runtime: openvino
    if_unavailable: skip
    reference: {runtime: onnxruntime}
    compare: {mode: tolerance, atol: 1e-3}

  - name: int8-keeps-embeddings
    description: Every sentence's embedding still points the same way.
    model: ${int8}
    reference: {model: "${fp32}"}
    pool: mean
    compare: {mode: cosine, per: row, min: 0.95}

  - name: finds-the-topic
    description: Each sentence lies nearest to its own topic.
    matrix: {precision: [fp32, int8]}
    overrides:
      - {when: {precision: int8}, model: "${int8}"}
    dataset:
      <<: *sentences
      label: topic
      classes: [cooking, sport, weather, computing, money]
    pool: mean
    postprocess: hooks.py:score_topics
    files: [topics.npy]
    compare:
      - {mode: top_k, k: 1, min_accuracy: 85%}
      - {mode: top_k, k: 2, min_accuracy: 94%}

  - name: int8-latency
    description: How int8's latency compares with float32's. The gate is loose, since that depends on the CPU.
    tags: [speed]
    model: ${int8}
    reference: {model: "${fp32}"}
    pool: mean
    compare: {mode: cosine, per: row, min: 0.95}
    benchmark: {iterations: 40, max_ratio: 5, counters: average}
