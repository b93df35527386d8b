# yaml-language-server: $schema=../../schemas/suite.schema.json
description: SmolLM2-135M-Instruct, exported to ONNX with its cache, in float32 and in int8, against transformers.

vars:
  repo: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
  hub: hf://${repo}@${revision}
  fp32:                                    # try your own: --var fp32=my/model.onnx
    build: ../_recipes/decoders.py:export
    files: [../_recipes]
    args: {repo: "${repo}", revision: "${revision}"}
  int8:                                    # or --var int8=my/model.gguf
    build: ../_recipes/decoders.py:quantise
    files: [../_recipes]
    args: {source: "${fp32}"}
  text: text.txt                           # model-written, as the prompts are; or --var text=book.txt
  windows: 4                               # of 256 tokens, from the text's start
  prompts: prompts.tsv                     # any table with a column `prompt`, of texts or chats

defaults:
  model: ${fp32}
  reference: {model: "${hub}", runtime: transformers}
  dataset: &prompts
    format: text
    file: ${prompts}
    column: prompt
    tokenizer: ${hub}                      # with its chat template and its stop tokens
    chat: true
    batch: 4
  generate: {max_new_tokens: 24}

cases:
  - name: export-answers-alike
    description: The export gives the checkpoint's answers, and its logits at every step.
    compare: [generation, {mode: kl, max: 1e-6}]

  - name: int8-predicts-alike
    description: On a running text, int8 expects nearly the same tokens, and is as good at predicting them.
    model: ${int8}
    generate: null
    dataset: {format: corpus, file: "${text}", tokenizer: "${hub}", window: 256, limit: "${windows}"}
    compare:
      - {mode: kl, max_mean: 0.01, max_p99: 0.05}
      - {mode: ranking, k: 1, min_accuracy: 92%}  # the same likeliest token
      - {mode: perplexity, max_relative: 102%}

  - name: int8-answers-alike
    description: Its answers part from the checkpoint's only where that was in two minds itself.
    model: ${int8}
    compare: [{mode: generation, max_gap: 0.6}, {mode: kl, max_mean: 0.01}]

  - name: the-cache-changes-nothing
    description: Each step gives what it gives when computed from the start. In int8, rounding alone adds a little.
    matrix: &both {precision: [fp32, int8]}
    overrides: &looser
      - {when: {precision: int8}, model: "${int8}", compare: {mode: kl, max_mean: 0.01}}
    dataset: {<<: *prompts, limit: 4}
    reference: {kv_cache: false}
    compare: {mode: kl, max: 1e-6}

  - name: padding-changes-nothing
    description: Each prompt gives the same alone as it does padded, in a batch of four.
    matrix: *both
    overrides: *looser
    dataset: {<<: *prompts, limit: 4}
    reference: {batch: 1}
    compare: {mode: kl, max: 1e-6}

  - name: int8-speed
    description: Time by the token, and against float32. The gates are loose, since that depends on the CPU.
    tags: [speed]
    model: ${int8}
    reference: {model: "${fp32}"}
    dataset: {<<: *prompts, limit: 1}
    compare: {mode: kl, max_mean: 0.02}
    benchmark: {warmup: 1, iterations: 6, max_ttft_ms: 5000, min_tokens_per_second: 1, max_ratio: 5}
