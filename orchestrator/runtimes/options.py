"""The built-in runtimes' options stand apart from the runtimes' code, which must run without Pydantic."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from orchestrator.plugins import Options as Options
from orchestrator.specs.fields import Count, wrap_text_in_list
from orchestrator.specs.tensor_specs import DTypeName, Text

Setting = str | bool | int | float
FloatName = Literal["float32", "float16", "bfloat16", "float64"]
Libraries = Annotated[list[str], BeforeValidator(wrap_text_in_list, json_schema_input_type=str | list[str])]


class OnnxRuntimeOptions(Options):
    graph_optimization_level: Literal["disable", "basic", "extended", "all"] = "all"
    provider_options: dict[str, Setting] = Field({}, description="For the device's execution provider.")
    config: dict[str, Setting] = Field({}, description="Session configuration entries.")
    round_float16: bool | None = Field(None, description="Round every float16 tensor, as a float16 device does.")
    custom_ops: Libraries = Field([], description="Shared libraries of operators.")
    provider_library: str | None = Field(None, description="The shared library of the provider for `device`.")


class OpenVinoOptions(Options):
    """OpenVINO's own properties, such as `INFERENCE_PRECISION_HINT: bf16`."""

    model_config = ConfigDict(extra="allow")

    extensions: Libraries = Field([], description="Shared libraries of operators.")

    @model_validator(mode="after")
    def _require_properties(self) -> Self:
        for key, value in (self.model_extra or {}).items():
            if not key.isupper() or not isinstance(value, (str, int, float)):
                raise ValueError(f"{key!r}: options are OpenVINO's properties, such as INFERENCE_PRECISION_HINT: bf16")
        return self


class TorchOptions(Options):
    args: dict[str, Any] = Field({}, description="Keyword arguments for the function that returns the module.")
    dtype: FloatName | None = Field(None, description="To convert a copy of the module, and its float inputs, to.")
    allow_tf32: bool = Field(False, description="Let CUDA round float32 products to TF32.")


class TransformersOptions(Options):
    dtype: FloatName = Field("float32", description="To compute in.")
    context: Count | None = Field(None, description="The most tokens in a text, in place of the config's.")
    unused_tensors: list[Text] = Field([], description="Patterns for stored tensors that the model may ignore.")
    allow_tf32: bool = Field(False, description="Let CUDA round float32 products to TF32.")


class LlamaOptions(Options):
    cache_dtype: Literal["float32", "float16", "q8_0", "q4_0"] = Field("float32", description="Of keys and values.")
    flash_attention: bool = Field(False, description="A quantised cache needs it.")
    context: int | None = Field(None, ge=1, le=2**24, description="Tokens to allocate for each text, as with -c.")


class LiteRtOptions(Options):
    dequantize: bool = Field(True, description="Give quantised outputs as the float32 values that they stand for.")
    xnnpack: bool = Field(True, description="Use the default CPU delegate.")
    signature: str | None = Field(None, description="Whose names the tensors go by, if the model has several.")
    delegate: str | None = Field(None, description="The shared library of the delegate for `device`.")
    delegate_options: dict[str, str | int | float | bool] = Field({}, description="For that delegate.")


class PaddleOptions(Options):
    ir_optim: bool = Field(True, description="Run Paddle's graph passes.")
    onednn: bool = Field(False, description="Use oneDNN's kernels on the CPU.")


class PythonOptions(Options):
    args: dict[str, Any] = Field({}, description="Keyword arguments for each call, beside the inputs.")
    dtype: Literal["float64"] | None = Field(None, description="To widen the float inputs to.")


class RawOutput(Options):
    dtype: DTypeName | None = None
    shape: list[int] | None = None


class CommandOptions(Options):
    argv: list[Text] = Field(min_length=1, description="With {model}, {inputs}, {outputs}, {device} and {threads}.")
    format: Literal["npy", "bin"] = Field("npy", description="Of the files in the two folders.")
    outputs: dict[str, RawOutput] = Field({}, description="What raw outputs hold, where `expected` doesn't say.")
    resident: bool = Field(False, description="Start it once a case, and tell it of each batch by a line of input.")
