"""The checkpoint, and the build steps that export and quantise it. They need the `sst2` extra."""

import torch
import transformers


def load(repo, revision):
    return transformers.AutoModelForSequenceClassification.from_pretrained(
        repo, revision=revision, use_safetensors=True
    )


def export(folder, repo, revision):
    ids = torch.ones(2, 8, dtype=torch.int64)
    mask = torch.tensor([[1] * 8, [1] * 5 + [0] * 3])  # With padding, so that the masking is traced.
    axes = {0: "batch", 1: "tokens"}
    torch.onnx.export(
        load(repo, revision).eval(),
        kwargs={"input_ids": ids, "attention_mask": mask},
        f=folder / "fp32.onnx",
        output_names=["logits"],
        dynamic_shapes={"input_ids": axes, "attention_mask": axes},
        external_data=False,
        verbose=False,
    )
    return folder / "fp32.onnx"


def quantise(folder, source):
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    del model.graph.value_info[:]  # The quantiser transposes weights, and then trips over their recorded shapes.
    quantization.quantize_dynamic(model, folder / "int8.onnx", weight_type=quantization.QuantType.QInt8)
    return folder / "int8.onnx"
