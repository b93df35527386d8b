# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >
  DETR on photos with COCO's boxes, labelled by the annotators of Lin et al. (2014). The data is not shipped: download
  it from https://cocodataset.org and pass --var data=instances_val2017.json and --var images=val2017.

vars:
  data: null
  images: null
  map: 40%                                 # its paper gives 42.0% on all of val2017
  loses: 2%                                # of mAP at most, in int8
  agree: 95%                               # of the confident boxes, between int8 and float32
  repo: facebook/detr-resnet-50
  revision: 1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b
  fp32:
    build: ../_recipes/checkpoints.py:export
    files: [../_recipes]
    args:
      checkpoint:
        repo: ${repo}
        revision: ${revision}
        task: ObjectDetection
        # Its backbone is timm's ResNet, which needs torchvision. transformers has the same one, under other names.
        backbone_config: {model_type: resnet, out_features: [stage4]}
        key_mapping:
          conv_encoder\.model\.conv1\.: model.embedder.embedder.convolution.
          conv_encoder\.model\.bn1\.: model.embedder.embedder.normalization.
          conv_encoder\.model\.layer1\.: model.encoder.stages.0.layers.
          conv_encoder\.model\.layer2\.: model.encoder.stages.1.layers.
          conv_encoder\.model\.layer3\.: model.encoder.stages.2.layers.
          conv_encoder\.model\.layer4\.: model.encoder.stages.3.layers.
          \.conv1\.: .layer.0.convolution.
          \.conv2\.: .layer.1.convolution.
          \.conv3\.: .layer.2.convolution.
          \.bn1\.: .layer.0.normalization.
          \.bn2\.: .layer.1.normalization.
          \.bn3\.: .layer.2.normalization.
          \.downsample\.0\.: .shortcut.convolution.
          \.downsample\.1\.: .shortcut.normalization.
      inputs: {pixel_values: [1, 3, {height: 480}, {width: 640}]}
      outputs: [logits, pred_boxes]
  # Only the large weights. With the small ones it loses 7 points of mAP, and `quantise_products` halves it.
  int8:
    build: ../_recipes/checkpoints.py:quantise_weights
    files: [../_recipes]
    args: {source: "${fp32}", smallest: 100000}

defaults:
  timeout: 36000
  dataset:
    format: coco
    annotations: ${data}
    folder: ${images}
    processor: hf://${repo}@${revision}
  postprocess: detr.py:detect

cases:
  - name: float32
    description: The export finds the objects.
    model: ${fp32}
    compare: {mode: map, box_format: cxcywh, min: "${map}"}

  - name: int8
    description: int8 loses little of that, and draws much the same boxes. With thousands of photos, add `confidence`.
    model: ${int8}
    reference: {model: "${fp32}"}
    compare:
      - {mode: map, box_format: cxcywh, max_drop: "${loses}"}
      - {mode: detections, box_format: cxcywh, min_score: 0.9, iou: 0.75, min: "${agree}"}
