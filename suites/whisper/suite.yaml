# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >
  whisper-tiny's ONNX exports, in float32 and in int8, against transformers. The data is not shipped: pass --var
  data=FILE, a table whose column `clip` names WAV, FLAC or Ogg files of at most 30 seconds and whose column `words` has
  their transcripts. LibriSpeech (Panayotov et al., 2015) is at https://www.openslr.org/12.

vars:
  data: null
  language: en
  wer: 20%                                 # the model's card gives 7.5% and 17% on LibriSpeech's two test sets
  loses: 5%                                # of the words at most, in int8
  kl: 0.2                                  # in int8; lower it to see which part can be quantised
  hub: hf://openai/whisper-tiny@169d4a4341b33bc18d8881c4b69c2e104e1cc0af
  export: hf://Xenova/whisper-tiny@5332fcc35e32a33b86612b9a57a89be7906102b1/onnx

defaults:
  timeout: 36000
  model:
    encoder: ${export}/encoder_model.onnx
    decoder: ${export}/decoder_model_merged.onnx
  reference: {model: "${hub}", runtime: transformers}
  dataset: &clips {format: audio, file: "${data}", column: clip, label: words, processor: "${hub}", batch: 2}
  generate: &transcribe
    max_new_tokens: 440                    # nearly all that Whisper has room for
    start: ["<|startoftranscript|>", "<|${language}|>", "<|transcribe|>", "<|notimestamps|>"]

cases:
  - name: float32-hears-alike
    description: The export gives the checkpoint's transcripts, and its logits at every step.
    compare: [generation, {mode: kl, max: 1e-6}, {mode: wer, normalize: true, max: "${wer}"}]

  - name: int8-hears-alike
    description: Each mix of the parts' precisions. With hundreds of clips, add `confidence` to `wer`.
    matrix:
      encoder: [encoder_model, encoder_model_quantized]
      decoder: [decoder_model_merged, decoder_model_merged_quantized]
    model: {encoder: "${export}/${encoder}.onnx", decoder: "${export}/${decoder}.onnx"}
    compare: [{mode: kl, max_mean: "${kl}"}, {mode: wer, normalize: true, max_drop: "${loses}"}]

  - name: the-cache-changes-nothing
    description: Each step gives what it gives when computed from the start.
    dataset: &few {<<: *clips, label: null, limit: 4}
    reference: {kv_cache: false}
    compare: {mode: kl, max: 1e-6}

  - name: the-batch-changes-nothing
    description: Each clip gives the same alone as it does beside another.
    dataset: *few
    reference: {batch: 1}
    compare: {mode: kl, max: 1e-6}

  - name: speed
    description: Time by the token, with the encoder's share. The gates are loose, since that depends on the CPU.
    tags: [speed]
    dataset: {<<: *few, limit: 1}
    generate: {<<: *transcribe, max_new_tokens: 32}
    benchmark: {warmup: 1, iterations: 6, max_ttft_ms: 10000, min_tokens_per_second: 1}
