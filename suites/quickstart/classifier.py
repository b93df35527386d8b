"""A linear classifier of four features into three classes, as an ONNX graph and in numpy."""

import numpy as np
import onnx

WEIGHTS = np.array([[1.0, -0.5, 0.0], [0.0, 1.5, -0.5], [-0.5, 0.0, 1.0], [0.25, 0.0, 0.25]], np.float32)


def export(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19]>
        classifier (float[batch, 4] x) => (float[batch, 3] probabilities) {
            scores = MatMul(x, weights)
            probabilities = Softmax(scores)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "weights"))
    onnx.save(model, folder / "classifier.onnx")
    return folder / "classifier.onnx"


def in_numpy(x):
    powers = np.exp(x @ WEIGHTS)
    return powers / powers.sum(axis=1, keepdims=True)
