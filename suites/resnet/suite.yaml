# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >
  ResNet-50, exported to ONNX and quantised, on seeded random inputs. For accuracy, name a folder of ImageNet images
  with --var images=DIR: in a sub-folder for each class, or with --var labels=FILE holding lines of `file index`.

vars:
  images: none
  labels: none
  top1: 75%
  top5: 92%
  keeps: 97%                               # of float32's top-1 accuracy, in int8
  repo: microsoft/resnet-50
  revision: 34c2154c194f829b11125337b98c8f5f9965ff19
  checkpoint: {repo: "${repo}", revision: "${revision}", task: ImageClassification}
  fp32:
    build: ../_recipes/checkpoints.py:export
    files: [../_recipes]
    args: {checkpoint: "${checkpoint}", inputs: {pixel_values: [{batch: 2}, 3, 224, 224]}, outputs: [logits]}
  int8: {build: ../_recipes/checkpoints.py:quantise_weights, files: [../_recipes], args: {source: "${fp32}"}}

defaults:
  model: ${fp32}
  timeout: 36000
  inputs: {pixel_values: {random: normal, dtype: float32, shape: [4, 3, 224, 224]}}

cases:
  - name: export-matches-pytorch
    matrix: {runtime: [onnxruntime, openvino]}
    overrides:
      - {when: {runtime: openvino}, if_unavailable: skip}
    reference: {runtime: torch, model: "../_recipes/checkpoints.py:load", options: {args: "${checkpoint}"}}
    compare: {mode: tolerance, atol: 1e-3}

  - name: int8-keeps-logits
    description: By signal to noise, since these logits share an offset that would flatter a cosine.
    model: ${int8}
    reference: {model: "${fp32}"}
    postprocess: resnet50.py:centre
    compare: {mode: snr, min_db: 10}

  - name: accuracy
    matrix: {variant: [pytorch, onnxruntime, openvino, int8]}
    inputs: null
    dataset: &images
      format: images
      folder: ${images}
      labels: ${labels}
      processor: hf://${repo}@${revision}
      batch: 8
    overrides:
      - when: {images: none}
        skip: name a folder with --var images=DIR
      - when: {labels: none}
        dataset: {<<: *images, labels: null}
      - when: {variant: pytorch}
        runtime: torch
        model: ../_recipes/checkpoints.py:load
        options: {args: "${checkpoint}"}
      - {when: {variant: openvino}, runtime: openvino, if_unavailable: skip}
      - {when: {variant: int8}, model: "${int8}"}
    compare:
      - {mode: top_k, k: 1, min_accuracy: "${top1}"}
      - {mode: top_k, k: 5, min_accuracy: "${top5}"}

  - name: int8-keeps-accuracy
    description: Photo by photo against float32, so that it holds however hard the photos are.
    model: ${int8}
    reference: {model: "${fp32}"}
    inputs: null
    dataset: *images
    overrides:
      - when: {images: none}
        skip: name a folder with --var images=DIR
      - when: {labels: none}
        dataset: {<<: *images, labels: null}
    compare: {mode: top_k, min_relative: "${keeps}"}
