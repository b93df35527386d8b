# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >
  whisper-tiny's ONNX exports, in float32 and in int8, against transformers, on English speech. The data is not shipped:
  pass --var data=FILE, a table whose column `clip` names WAV, FLAC or Ogg files of at most 30 seconds and whose column
  `words` has their transcripts. LibriSpeech (Panayotov et al., 2015) is at https://www.openslr.org/12.

vars:
  data: null
  hub: hf://openai/whisper-tiny@169d4a4341b33bc18d8881c4b69c2e104e1cc0af
  export: hf://Xenova/whisper-tiny@5332fcc35e32a33b86612b9a57a89be7906102b1/onnx
  language: en
  wer: 20%
  loses: 2%

defaults:
  timeout: 36000
  model: &float32
    encoder: ${export}/encoder_model.onnx
    decoder: ${export}/decoder_model_merged.onnx
  reference: {model: "${hub}", runtime: transformers}
  dataset: &clips {format: audio, file: "${data}", column: clip, label: words, processor: "${hub}", batch: 2}
  generate:
    max_new_tokens: 200
    start: ["<|startoftranscript|>", "<|${language}|>", "<|transcribe|>", "<|notimestamps|>"]

cases:
  - name: float32-hears-alike
    compare: [generation, {mode: kl, max: 1e-5}, {mode: wer, normalize: true, max: "${wer}"}]

  - name: int8-hears-alike
    matrix: {encoder: [float32, int8], decoder: [float32, int8]}
    overrides:
      - {when: {encoder: int8, decoder: float32}, model: {<<: *float32, encoder: "${export}/encoder_model_quantized.onnx"}}
      - {when: {encoder: float32, decoder: int8}, model: {<<: *float32, decoder: "${export}/decoder_model_merged_quantized.onnx"}}
      - {when: {encoder: int8, decoder: int8}, model: {encoder: "${export}/encoder_model_quantized.onnx", decoder: "${export}/decoder_model_merged_quantized.onnx"}}
    compare: [{mode: generation, max_gap: 100}, {mode: kl, max_mean: 1}, {mode: wer, normalize: true, max_drop: 50%}]
  - name: cache
    matrix: {p: ["", _quantized]}
    model: {<<: *float32, decoder: "${export}/decoder_model_merged${p}.onnx"}
    reference: {kv_cache: false}
    dataset: {<<: *clips, label: null}
    compare: {mode: kl, max_mean: 1}
  - name: speed
    dataset: {<<: *clips, label: null, limit: 1}
    benchmark: {warmup: 1, iterations: 3, counters: average}
