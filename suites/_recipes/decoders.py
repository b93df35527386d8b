"""Exports a Hugging Face decoder to ONNX with its cache, and quantises its weights. Needs the `export` extra."""

import inspect
import logging
import shutil
import warnings
from pathlib import Path

from checkpoints import load


def export(folder, repo, revision):
    """With the inputs and outputs that Optimum's exports have."""
    import torch
    import transformers

    model = load(repo, revision, "CausalLM", dtype=torch.float32, attn_implementation="eager").eval()
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"  # By version.

    class WithFlatCache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, position_ids, *past):
            cache = transformers.DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(
                input_ids, attention_mask=attention_mask, position_ids=position_ids, **{name: cache}
            ).logits
            return logits, *tensors_of(cache)

    def tensors_of(cache):
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    # Padding, a cache and several new tokens, so that the trace takes no shortcut.
    ids, mask = torch.ones(2, 3, dtype=torch.int64), torch.tensor([[1] * 7, [0] + [1] * 6])
    with torch.no_grad():
        past = tensors_of(model(torch.ones(2, 4, dtype=torch.int64), use_cache=True)[name])
    parts = [f"{layer}.{kind}" for layer in range(len(past) // 2) for kind in ("key", "value")]
    inputs = {"input_ids": {1: "tokens"}, "attention_mask": {1: "all_tokens"}, "position_ids": {1: "tokens"}}
    inputs |= {f"past_key_values.{part}": {2: "past_tokens"} for part in parts}
    outputs = {"logits": {1: "tokens"}} | {f"present.{part}": {2: "all_tokens"} for part in parts}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            WithFlatCache().eval(),
            (ids, mask, mask.cumsum(1)[:, 4:] - 1, *past),
            folder / "fp32.onnx",
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={port: {0: "batch", **axes} for port, axes in (inputs | outputs).items()},
            dynamo=False,
        )
    model.config.save_pretrained(folder)  # It says how long the context is.
    return folder / "fp32.onnx"


def quantise(folder, source, bits=8, rounds_activations=True):
    """The weights of the products, with a scale for each 32 of them. The embedding stays in float32.

    ONNX Runtime's fast kernels round each token's activations to 8 bits as well, likewise 32 at a time.
    """
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    logging.disable(logging.INFO)  # It would log two lines for each node.
    settings = nbits.DefaultWeightOnlyQuantConfig(
        block_size=32, is_symmetric=True, bits=bits, accuracy_level=4 if rounds_activations else None
    )
    quantiser = nbits.MatMulNBitsQuantizer(str(source), bits=bits, algo_config=settings)
    quantiser.process()
    quantiser.model.save_model_to_file(str(folder / f"int{bits}.onnx"))
    for config in Path(source).parent.glob("config.json"):
        shutil.copy(config, folder)
    return folder / f"int{bits}.onnx"
