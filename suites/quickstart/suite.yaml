# yaml-language-server: $schema=../../schemas/suite.schema.json
description: A tiny ONNX classifier on the evaluator that ships with onnx. Nothing is downloaded.

defaults:
  model: {build: classifier.py:export}
  runtime: onnx

cases:
  - name: matches-known-values
    description: Inputs and outputs typed inline take their dtype from the model.
    inputs: {x: [[0, 0, 0, 0]]}
    expected: {probabilities: [[0.33333333, 0.33333333, 0.33333333]]}

  - name: matches-numpy
    description: The graph agrees with the same arithmetic in numpy, at each batch size.
    matrix: {batch: [1, 64]}
    inputs: {x: {random: normal, shape: ["${batch}", 4]}}
    reference: {model: classifier.py:in_numpy}
    compare:
      - {mode: tolerance, atol: 1e-6}
      - {mode: range, min: 0, max: 1}

  - name: picks-the-right-class
    inputs: {x: [[3, 0, 0, 1], [0, 2, 1, 0], [0, 0, 5, 2]]}
    labels: [0, 1, 2]
