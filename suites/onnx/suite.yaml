# yaml-language-server: $schema=../../schemas/suite.schema.json
description: >
  The ONNX standard's node tests. The known failures are those of the onnx and ONNX Runtime versions in
  constraints.txt; for another build, run once with --var known=mine.yaml --update-known-failures.

vars:
  runtime: onnxruntime
  device: cpu
  known: known-failures.${runtime}.yaml

known_failures: ${known}

cases:
  - name: node
    discover: onnx://node
    runtime: ${runtime}
    device: ${device}
    timeout: 60
    allow_warnings: [float16-widened]      # each is one node, so there is nothing between nodes to round
