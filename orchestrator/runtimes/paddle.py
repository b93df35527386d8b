"""This runtime is Paddle Inference, for a `.json` or `.pdmodel` program with its `.pdiparams` beside it."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError
from orchestrator.runtimes import tf32
from orchestrator.runtimes.base import Request, Runtime, defer_options, split_device
from orchestrator.system.machine import count_usable_cores
from orchestrator.tensors.plain.signature import TensorInfo

_GPU_POOL_MB = 256


class Paddle(Runtime):
    Options = defer_options("PaddleOptions")
    module = "paddle.inference"
    package = "paddlepaddle setuptools"
    suffixes = (".pdmodel", ".json")
    may_reuse_outputs = False
    honest_options = ({"ir_optim": False},)
    device_kinds = ("cuda", "gpu")
    keeps_state = False
    precision = "the model's own"

    @classmethod
    def framework(cls) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It asks for ccache, which inference doesn't use.
            return super().framework()

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        inference, program = self.framework(), _find_program(Path(request.model))
        weights = program.with_suffix(".pdiparams")
        config = inference.Config(str(program), str(weights) if weights.exists() else "")
        config.disable_glog_info()
        config.switch_ir_optim(request.options.ir_optim)
        config.set_cpu_math_library_num_threads(request.threads or count_usable_cores())
        kind, index = split_device(request.device)
        if kind != "cpu":
            tf32.override()
            config.enable_use_gpu(_GPU_POOL_MB, index)
        elif request.options.onednn:
            config.enable_onednn()
        else:
            config.disable_onednn()
        self.device = f"cuda:{config.gpu_device_id()}" if config.use_gpu() else "cpu"
        declared = _read_declared_inputs(program, weights)
        self._predictor = inference.create_predictor(config)
        self.signature = [
            declared.get(name) or TensorInfo(name, container="tensor", floats_as=np.dtype(np.float32))
            for name in self._predictor.get_input_names()
        ]

    def _bind_to(self, predictor: Any, inputs: Values) -> Callable[[], Any]:
        import paddle

        place = paddle.CPUPlace() if self.device == "cpu" else paddle.CUDAPlace(split_device(self.device)[1])
        # Paddle keeps bfloat16 in numpy as uint16.
        arrays = [inputs[name] for name in predictor.get_input_names()]
        arrays = [x.view(np.uint16) if dtypes.name_of(x.dtype) == "bfloat16" else x for x in arrays]
        tensors = [paddle.to_tensor(x, place=place) for x in arrays]

        def call() -> Any:
            outputs = predictor.run(tensors)
            if self.device != "cpu":
                paddle.device.synchronize(place)
            return outputs

        return call

    def infer(self, inputs: Values) -> Values:
        return self.read_outputs(self._bind_to(self._predictor, inputs)())

    def read_outputs(self, returned: Any) -> Values:
        return dict(zip(self._predictor.get_output_names(), map(_to_numpy, returned)))

    def bind(self, inputs: Values) -> Callable[[], object]:
        return self._bind_to(self._predictor.clone() if self.request.requests > 1 else self._predictor, inputs)

    @classmethod
    def devices(cls) -> list[str]:
        import paddle

        count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
        return ["cpu", *(f"cuda:{i}" for i in range(count))]

    @classmethod
    def explain_absent_devices(cls) -> dict[str, str]:
        return {} if len(cls.devices()) > 1 else {"cuda": "it needs a GPU and paddlepaddle-gpu"}

    @classmethod
    def require_device(cls, device: str, options: Any) -> None:
        super().require_device(device.replace("gpu", "cuda"), options)

    @classmethod
    def list_weight_files(cls, model: Path) -> list[Path]:
        return [model.with_suffix(".pdiparams")] if model.is_file() else []


def _find_program(model: Path) -> Path:
    if not model.is_dir():
        return model
    programs = [x for x in model.iterdir() if x.suffix in Paddle.suffixes and x.with_suffix(".pdiparams").exists()]
    if len(programs) != 1:
        raise CaseError("load", f"{model} holds {len(programs)} programs with a .pdiparams beside them; name one")
    return programs[0]


def _read_declared_inputs(program: Path, weights: Path) -> dict[str, TensorInfo]:
    """Read the inputs' shapes from a JSON program, since the predictor doesn't tell them."""
    if program.suffix.lower() != ".json":
        return {}
    try:
        operators = json.loads(program.read_bytes())["program"]["regions"][0]["blocks"][0]["ops"]
    except (ValueError, LookupError, TypeError):
        raise CaseError("load", f"{program} is not a Paddle program") from None
    if not weights.exists() and any(op["#"] == "p" for op in operators):
        raise CaseError("load", f"the program's weights are missing: {weights}")
    inputs = [{each["N"]: each["AT"]["D"] for each in op["A"]} for op in operators if op["#"].endswith(".data")]
    declared = {}
    for each in inputs:
        shape = tuple(size if size >= 0 else None for size in each["shape"])
        declared[each["name"]] = TensorInfo(each["name"], dtypes.parse(each["dtype"]), shape, "tensor")
    return declared


def _to_numpy(tensor: Any) -> Array:
    array = np.array(tensor.numpy())
    return array.view(dtypes.parse("bfloat16")) if str(tensor.dtype).endswith("bfloat16") else array
