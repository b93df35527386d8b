# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >
  wav2vec2 on English speech. The data is not shipped: pass --var data=FILE, a table whose column `clip` names WAV, FLAC
  or Ogg files and whose column `words` has their transcripts. LibriSpeech (Panayotov et al., 2015) is at
  https://www.openslr.org/12.

vars:
  data: null
  wer: 10%                                 # the model's card gives 3.4% and 8.6% on LibriSpeech's two test sets
  loses: 2%                                # of the words at most, in int8
  repo: facebook/wav2vec2-base-960h
  revision: 22aad52d435eb6dbaf354bdad9b0da84ce7d6156
  fp32:
    build: ../_recipes/checkpoints.py:export
    files: [../_recipes]
    args:
      checkpoint: {repo: "${repo}", revision: "${revision}", task: CTC}
      inputs: {input_values: [1, {samples: 16000}]}
      outputs: [logits]
  int8: {build: ../_recipes/checkpoints.py:quantise_products, files: [../_recipes], args: {source: "${fp32}"}}

defaults:
  timeout: 36000
  dataset: {format: audio, file: "${data}", column: clip, label: words, processor: "hf://${repo}@${revision}"}
  postprocess: wav2vec2.py:transcribe

cases:
  - name: float32
    description: The export hears the words.
    model: ${fp32}
    compare: {mode: wer, normalize: true, max: "${wer}"}

  - name: int8
    description: int8 gets hardly more of them wrong. With hundreds of clips, add `confidence`.
    model: ${int8}
    reference: {model: "${fp32}"}
    compare: {mode: wer, normalize: true, max_drop: "${loses}"}
