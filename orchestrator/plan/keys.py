"""Define the keys of a case, as a suite states them."""

import dataclasses
import functools
import math
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    StrictBool,
    StrictStr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from orchestrator import user_code
from orchestrator.checks.base import COMPARATORS
from orchestrator.checks.selection import LeftOut, parse_region
from orchestrator.common.errors import Reason
from orchestrator.common.notices import Code as WarningCode
from orchestrator.datasets.formats import AnyDataset
from orchestrator.plan.side_keys import EnvironmentSpec, FeedKey, Pool, StateKey
from orchestrator.plan.sweep_keys import SweepSpec
from orchestrator.records.results import FailureKind
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.specs.fields import (
    ONE_OR_MORE,
    BatchSize,
    Count,
    Percentile,
    Positive,
    Whole,
    as_list,
    wrap_text_in_list,
)
from orchestrator.specs.models import ModelSpec, RuntimeOptions
from orchestrator.specs.paths import Code, FilePath, NameOrCode, resolve_code
from orchestrator.specs.tensor_specs import Spec, Tensor, Tensors, Text

_MOST_CALLS, MOST_IN_FLIGHT, _MOST_SHAPED = 10_000_000, 1024, 2**29


def _check_runtime(name: str) -> str:
    RUNTIMES[name]
    return name


def _parse_device(name: str) -> str:
    if not re.fullmatch(r"[a-z][\w.-]*(:\d{1,4})?", name := name.strip().lower()):
        raise ValueError("a device is written like cpu, cuda or cuda:1")
    return name


def _parse_reason(value: Any) -> Any:
    """Read `false` as no reason, since `skip: false` must not skip."""
    if value is False:
        return None
    if isinstance(value, str) and value.strip().lower() in ("", "no", "off"):
        raise ValueError("give a reason, or null to turn it off")
    return value


_Threads = Annotated[Count, Field(le=4096)]
RuntimeName = Annotated[NameOrCode, AfterValidator(_check_runtime)]
Device = Annotated[str, AfterValidator(_parse_device)]
WarningCodes = Annotated[
    list[WarningCode], BeforeValidator(wrap_text_in_list, json_schema_input_type=list[WarningCode] | WarningCode)
]


class CheckSpec(Spec):
    """Any other key is an option of the mode or, unless the mode has one of that name, of `LeftOut`."""

    model_config = ConfigDict(extra="allow")

    mode: str = Field(description="A mode's name, or `file.py:Class`.")
    output: Text | None = Field(None, description="A glob on the names of the outputs to check.")
    region: Text | None = Field(None, description='A numpy slice, such as "..., 1:-1".')

    @field_validator("mode")
    @classmethod
    def _check_mode(cls, mode: str) -> str:
        if not user_code.is_code(mode):
            COMPARATORS[mode]
        return mode

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, value: Any, info: ValidationInfo) -> Any:
        value = {"mode": value} if isinstance(value, str) else value
        if isinstance(value, dict) and isinstance(value.get("mode"), str) and user_code.is_code(value["mode"]):
            return {**value, "mode": resolve_code(value["mode"], info)}
        return value

    @field_validator("region")
    @classmethod
    def _check_region(cls, region: str | None) -> str | None:
        if region is not None:
            parse_region(region)
        return region

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if not user_code.is_code(self.mode):  # The suite's own Python loads only in a worker.
            _ = self.options, self.left_out
        return self

    @functools.cached_property
    def options(self) -> Any:
        own = {key: value for key, value in (self.model_extra or {}).items() if not self._is_common(key)}
        return COMPARATORS[self.mode].Options.model_validate(own, context=COMPARATORS[self.mode])

    @functools.cached_property
    def left_out(self) -> LeftOut:
        return LeftOut.model_validate({key: x for key, x in (self.model_extra or {}).items() if self._is_common(key)})

    def _is_common(self, key: str) -> bool:
        options = COMPARATORS[self.mode].Options
        own = [field.alias or name for name, field in options.model_fields.items()]
        return key in LeftOut.model_fields and key not in own and options.model_config.get("extra") != "allow"

    @property
    def name(self) -> str:
        """Return the mode without its folder."""
        return self.mode.rpartition("/")[2]

    def find_unmet_need(self, given: set[str]) -> str | None:
        """Say why the check can't work with what is `given`, if it can't."""
        lack = COMPARATORS[self.mode].find_lack(self.options, given)
        if not lack and self.left_out.ignore is not None and "labels" not in given:
            lack = "`labels`, for `ignore`"
        return lack and f"mode {self.name} needs {lack}"


class ReferenceSpec(Spec):
    """A reference is a second run on the same inputs, given as the keys that differ."""

    model: ModelSpec | None = None
    runtime: RuntimeName | None = None
    device: Device | None = None
    threads: _Threads | None = None
    options: RuntimeOptions | None = None
    preprocess: Code | None = None
    pool: Pool | None = None
    postprocess: Code | None = None
    feed: FeedKey | None = None
    state: StateKey | None = None
    kv_cache: StrictBool | None = None
    environment: EnvironmentSpec | None = None
    batch: BatchSize | None = Field(None, description="Run the same samples in batches of this size.")


_Titles = Annotated[list[StrictStr], Field(min_length=1), ONE_OR_MORE]
_KindsByTitle = Annotated[dict[StrictStr, FailureKind], Field(min_length=1)]


class Xfail(Spec):
    reason: Text
    when: Literal["failed", FailureKind, Reason] = Field(
        "failed", description="How it fails; any other way is a plain failure. Only `nan` excuses NaN."
    )
    checks: _Titles | _KindsByTitle | None = Field(
        None,
        description="Those that are expected to fail, each as `MODE on OUTPUT`, with ` #2` for a repeat. "
        "A map says what each fails on.",
    )

    @property
    def expects_an_error(self) -> bool:
        return self.when not in ("failed", *get_args(FailureKind))

    @model_validator(mode="after")
    def _require_failing_checks(self) -> Self:
        if self.checks and self.expects_an_error:
            raise ValueError(f"`checks` has no effect with `when: {self.when}`, since an error fails no check")
        if isinstance(self.checks, dict) and self.when != ("nan" if "nan" in self.checks.values() else "failed"):
            raise ValueError("beside a map of `checks`, write `when: nan` if one fails on NaN, and otherwise no `when`")
        return self


def _spell_out_xfail(value: Any) -> Any:
    value = _parse_reason(value)
    return value if value is None or isinstance(value, dict | Xfail) else {"reason": value}


XfailField = Annotated[Xfail | None, BeforeValidator(_spell_out_xfail, json_schema_input_type=Xfail | str | bool)]


_Token = Annotated[int, Field(ge=0, lt=2**31, strict=True)] | Annotated[StrictStr, Field(min_length=1)]
_Tokens = Annotated[list[_Token], BeforeValidator(as_list, json_schema_input_type=list[int | str] | int | str)]


class GenerateSpec(Spec):
    """The model decodes greedily."""

    max_new_tokens: Annotated[Count, Field(le=2**20)] = Field(description="The most tokens in an answer.")
    stop: _Tokens | None = Field(
        None, description="Ids or tokens that end an answer. By default, those of the tokenizer's checkpoint."
    )
    start: Annotated[_Tokens, Field(min_length=1)] | None = Field(
        None, description="For an encoder-decoder: the ids or tokens that an answer follows. By default, its configs'."
    )


def _check_growth(size: ByteSize) -> ByteSize:
    if size < 2**12:
        raise ValueError("that is less than one page of memory; give a size with its unit, such as 20MiB")
    return size


class BenchmarkSpec(Spec):
    warmup: Whole = Field(5, le=_MOST_CALLS, description="Calls before the timed ones.")
    iterations: Annotated[Count, Field(le=_MOST_CALLS)] | None = Field(
        None, description="Timed calls for each group; 100 unless `seconds` is given."
    )
    seconds: Positive | None = Field(None, description="Time each group for this long.")
    percentile: Percentile = 50
    requests: Count = Field(1, le=MOST_IN_FLIGHT, description="Calls in flight at once.")
    rate: Annotated[Positive, Field(ge=1e-3, le=1e6)] | None = Field(
        None, description="For a server, in place of `requests`: those that arrive in a second, at random."
    )
    shapes: list[dict[str, list[Count]]] | None = Field(
        None, min_length=1, max_length=1000, description="A latency group each."
    )
    counters: Literal["average", "detailed"] | None = Field(None, description="Also time each layer.")
    max_latency_ms: Positive | None = Field(None, description="The limit at the percentile.")
    min_throughput: Positive | None = Field(None, description="Samples a second.")
    max_ratio: Positive | None = Field(None, description="The limit on the model's latency over the reference's.")
    max_ttft_ms: Positive | None = Field(None, description="Under `generate`: to the first token, at the percentile.")
    max_tpot_ms: Positive | None = Field(None, description="Under `generate`: for each later token, at the percentile.")
    min_tokens_per_second: Positive | None = Field(None, description="Under `generate`: of all answers together.")
    max_growth: Annotated[ByteSize, AfterValidator(_check_growth)] | None = Field(
        None, description="The limit on resident memory gained over the timed calls, such as 20MiB."
    )

    @field_validator("shapes")
    @classmethod
    def _check_sizes(cls, groups: list[dict[str, list[int]]] | None) -> list[dict[str, list[int]]] | None:
        if (values := sum(math.prod(shape) for group in groups or () for shape in group.values())) > _MOST_SHAPED:
            raise ValueError(f"these shapes have {values:.3g} values in all, and may have {_MOST_SHAPED:,}")
        return groups

    @model_validator(mode="after")
    def _require_one_length(self) -> Self:
        if self.iterations and self.seconds:
            raise ValueError("give `iterations` or `seconds`, not both")
        if self.rate and "requests" in self.model_fields_set:
            raise ValueError("give `requests` or `rate`, not both")
        return self


def _describe_key(description: str, **constraints: Any) -> Any:
    return Field(description=description, **constraints)


@dataclass(slots=True)
class Case:
    """Each key is validated by itself, so that one shared by many cases is validated once."""

    name: Annotated[Text, _describe_key("The start of the case's id.", min_length=1)] = ""
    description: Text | None = None
    tags: Annotated[list[Text], BeforeValidator(as_list, json_schema_input_type=list[str] | str)] | None = None
    model: Annotated[
        ModelSpec | None, _describe_key("A path, hf://OWNER/REPO@REVISION[/FILE], file.py:function, a build, or parts.")
    ] = None
    runtime: Annotated[RuntimeName | None, _describe_key("A name or `file.py:Class`; by default, from the suffix.")] = (
        None
    )
    device: Annotated[Device, _describe_key("cpu, cuda, cuda:1, gpu, npu…")] = "cpu"
    threads: Annotated[_Threads | None, _describe_key("By default, the cores shared out among the workers.")] = None
    options: Annotated[RuntimeOptions | None, _describe_key("The runtime's own.")] = None
    environment: Annotated[
        EnvironmentSpec | None, _describe_key("Other packages, another Python, or another machine.")
    ] = None
    feed: Annotated[
        FeedKey | None, _describe_key("{the model's input: the data's name, or {from, transpose, dtype}}")
    ] = None
    state: Annotated[
        StateKey | None, _describe_key("Between batches: reset, keep, or {input: the output fed back}.")
    ] = None
    generate: Annotated[GenerateSpec | None, _describe_key("Let a language model answer each prompt.")] = None
    kv_cache: Annotated[StrictBool | None, _describe_key("Under `generate`; if false, each step starts anew.")] = None
    inputs: Annotated[Tensors | None, _describe_key("Tensors by name, or a file or folder of them.")] = None
    dataset: Annotated[AnyDataset | None, _describe_key("Inputs in batches.")] = None
    sweep: Annotated[SweepSpec | None, _describe_key("Try the `inputs` in many sizes, layouts and values.")] = None
    actual: Annotated[Tensors | None, _describe_key("Outputs made elsewhere, in place of a model.")] = None
    expected: Annotated[Tensors | None, _describe_key("Stored outputs to compare with.")] = None
    reference: ReferenceSpec | None = None
    labels: Annotated[Tensor | None, _describe_key("Class ids, numbers, text, masks, tags or boxes.")] = None
    preprocess: Annotated[Code | None, _describe_key("f(inputs[, samples]) -> inputs")] = None
    pool: Annotated[Pool | None, _describe_key("Make one `embedding` of the first output's real tokens.")] = None
    postprocess: Annotated[Code | None, _describe_key("f(outputs, inputs[, samples]) -> outputs")] = None
    rename: Annotated[dict[str, Text] | None, _describe_key("{actual name: expected name}")] = None
    compare: Annotated[list[CheckSpec], Field(min_length=1), BeforeValidator(as_list)] | None = None
    unchecked: Annotated[
        Annotated[list[Text], ONE_OR_MORE] | None, _describe_key("Globs of outputs left unjudged.")
    ] = None
    benchmark: BenchmarkSpec | None = None
    timeout: Annotated[Positive, _describe_key("Seconds; downloads, builds and environments don't count.")] = 600
    memory: Annotated[
        Annotated[ByteSize, Field(ge=2**20)] | None, _describe_key("A cap such as 2GiB on resident memory.")
    ] = None
    retries: Annotated[Whole, _describe_key("Reruns; a late pass is marked flaky.", le=100)] = 0
    xfail: Annotated[XfailField, _describe_key("Why it is expected to fail.")] = None
    skip: Annotated[Text | None, BeforeValidator(_parse_reason), _describe_key("Why it isn't run.")] = None
    if_unavailable: Annotated[
        Literal["error", "skip"], _describe_key("For an absent runtime, device or environment.")
    ] = "error"
    allow_warnings: Annotated[WarningCodes | None, _describe_key("The codes of doubts and warnings to accept.")] = None
    files: Annotated[
        list[FilePath] | None, _describe_key("Other files and folders to send to a cluster or a board.")
    ] = None


KEY_TYPES: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(Case)}
CASE_KEYS = (*KEY_TYPES, "matrix", "overrides", "discover")  # These three make cases, and are gone from each one made.


@functools.cache
def get_adapter(key: str) -> TypeAdapter[Any]:
    return TypeAdapter(KEY_TYPES[key])
