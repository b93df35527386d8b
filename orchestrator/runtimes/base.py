"""Every runtime derives from `Runtime`."""

import functools
import importlib
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from orchestrator.common.dtypes import Values
from orchestrator.common.errors import CaseError, UnavailableError, describe, is_absent
from orchestrator.common.layouts import LayoutName
from orchestrator.common.notices import Notice
from orchestrator.common.wording import listing, suggest
from orchestrator.runtimes.decoding.decoder import Decoder, Limits
from orchestrator.runtimes.decoding.graph_decoder import GraphDecoder
from orchestrator.tensors.plain.signature import Signature, copy_value

if TYPE_CHECKING:
    from orchestrator import plugins
    from orchestrator.specs.models import ModelReference


@dataclass(frozen=True)
class Request:
    """A request says which model to load, and where."""

    model: str  # It is a local path or `file.py:function`, or empty for a runtime that needs none.
    device: str
    threads: int | None  # None leaves it to the runtime.
    options: Any
    folder: Path  # The suite lies here.
    requests: int = 1  # A benchmark will keep so many calls in flight.
    takes_turns: bool = True  # It alternates with another model, so its threads should rest between calls.


class ProfiledLayer(NamedTuple):
    name: str
    node_type: str
    exec_type: str
    real_ms: float
    cpu_ms: float | None = None
    status: str = "EXECUTED"


@dataclass(frozen=True)
class SelfTimed:
    """This bound call knows its own time better than a clock around it would, and returns it in nanoseconds."""

    call: Callable[[], int]
    leaves: object = None  # `read_outputs` is given this after each call.

    def __call__(self) -> int:
        return self.call()


def defer_options(name: str) -> Any:
    """Stand in for a class of `runtimes.options` until it is asked for, which a far end never does."""

    class Later:
        def __get__(self, *_: object) -> Any:
            return getattr(importlib.import_module("orchestrator.runtimes.options"), name)

    return Later()


class Runtime(ABC):
    """An instance holds a loaded model. The constructor loads it."""

    Options: ClassVar[type["plugins.Options"]] = defer_options("Options")
    module: ClassVar[str | None] = None  # This framework is imported.
    package: ClassVar[str | None] = None  # The user is told to install this if the framework is absent.
    suffixes: ClassVar[tuple[str, ...]] = ()  # This runtime is the default for these models.
    also_loads: ClassVar[tuple[str, ...] | None] = None  # It can load these suffixes too, or any if this is None.
    needs_model: ClassVar[bool] = True
    honest_options: ClassVar[tuple[dict[str, Any], ...]] = ()  # These may change rounding, and nothing else.
    other_floats: ClassVar[tuple[str, ...]] = ()  # Its option `dtype` has the same model compute in these.
    is_served: ClassVar[bool] = False  # A server has the model. Only a `ServedRuntime` says so.
    gives_logits: ClassVar[bool] = True  # Otherwise it answers a prompt with text, and decodes by itself.
    is_slow: ClassVar[bool] = False  # It is too slow to try on a large model unasked.
    only_cpu: ClassVar[bool] = False  # That holds on any machine, so a reference on it inherits no device.
    takes_only_tokens: ClassVar[bool] = False  # Every model is a language model, whose `read_token_limits` always hold.
    takes_parts: ClassVar[bool] = False  # It knows its `output_names`, and can load each graph of an encoder-decoder.
    device_kinds: ClassVar[tuple[str, ...]] = ()  # Besides the CPU, it can use these on some machine.
    may_reuse_outputs: ClassVar[bool] = True  # A later call may write to the same arrays, so they are copied.
    knows_devices: ClassVar[bool] = True  # Otherwise `device` is any name that the user likes.
    writes_files: ClassVar[bool] = False  # Its outputs then have no order.
    follows_links: ClassVar[bool] = False  # The files beside a model may be links, as in the hub's cache.
    layouts: ClassVar[tuple[LayoutName, ...]] = ("c",)  # Its model gets inputs with these strides as they are.
    library_options: ClassVar[tuple[str, ...]] = ()  # These options name a shared library, or a list of them.

    signature: Signature = None
    output_names: Sequence[str] = ()
    has_an_encoder: bool = False  # Under `generate`, the data goes to that, by way of `Decoder.encode`.
    precision: str | None = None
    # It says whether one call can affect the next, or is None if that is unknown. With state, each side gets an
    # instance of its own. Only without may outputs be remembered.
    keeps_state: bool | None = None
    dtype_advice: str | None = None  # A check shows this if it meets the outputs beside integers.
    widens_float16: bool = False  # It computes a float16 model in float32, and the suite says nothing of that.
    times_overhead: bool = False  # A bound call does much more than infer, such as start a program.

    def __init__(self, request: Request) -> None:
        self.request = request
        self.device = request.device  # Set it to what the framework says that it uses.
        self.warnings: list[str | Notice] = []

    def _warn_once(self, notice: Notice) -> None:
        if notice not in self.warnings:
            self.warnings.append(notice)

    @abstractmethod
    def infer(self, inputs: Values) -> Values:
        """Return the outputs by name."""

    def reset_state(self) -> None:  # noqa: B027 (most have none)
        """Forget what earlier calls left behind."""

    @property
    def can_reset(self) -> bool:
        return type(self).reset_state is not Runtime.reset_state

    def holds_declared_state(self) -> bool:
        """Tell whether earlier calls have set variables that the model declares."""
        return bool(self.keeps_state)

    def drop_leftovers(self) -> None:  # noqa: B027 (most have none)
        """Forget what earlier calls left behind that the model never meant to keep."""

    def rest(self) -> None:  # noqa: B027 (most have nothing to end)
        """End what was started for this case. The next call starts it again."""

    def make_twin(self) -> "Runtime | None":
        """Return another instance with a state of its own, if that can be had without loading the model again."""
        return None

    def make_float64_twin(self) -> "Runtime":
        """Return the same model, computing in float64, for mode `rounding`."""
        raise CaseError("load", "mode rounding runs the reference in float64, which only `python` and `torch` can do")

    @classmethod
    def has_float64_twin(cls) -> bool:
        return cls.make_float64_twin is not Runtime.make_float64_twin

    def bind(self, inputs: Values) -> Callable[[], object]:
        """Return a call that does one inference to its end, and as little else as it can. Each thread binds its own."""
        return functools.partial(self.infer, inputs)

    def read_outputs(self, returned: Any) -> Values:
        """Turn what a bound call has just returned into outputs, which must stay as they are after later calls."""
        if not isinstance(returned, dict):
            raise CaseError(
                "run",
                f"under `requests` the timed calls' outputs are judged, and {type(self).__name__}.bind's function "
                "returns none; have it return them as a dict, or add `read_outputs`",
            )
        return dict(copy_value(returned))

    def bind_with_reset(self, inputs: Values) -> tuple[Callable[[], object], Callable[[], object]]:
        """Return a bound call, and one that resets the state on which the first works."""
        return self.bind(inputs), self.reset_state

    def profile(self, inputs: Values, runs: int) -> list[list[ProfiledLayer]] | None:
        """Return the layers' times in each run, or None if the runtime has no such counters."""
        return None

    def new_decoder(self) -> Decoder:
        """Return a decoder for `generate`. Each thread gets its own."""
        return GraphDecoder(self.infer, self.signature, self.reset_state)

    def read_token_limits(self) -> Limits:
        """Return the limits of a language model. They are asked for once."""
        return Limits()

    def read_limits_of_parts(self) -> tuple[Limits, Limits]:
        """Return the limits of its encoder and of its decoder, if it has both."""
        return Limits(), Limits()

    def open_part(self, part: str) -> "Runtime":
        """Return one part of an encoder-decoder that was loaded whole, with the names that an export would have."""
        raise CaseError("load", f"{type(self).__name__} can't run a model's {part} by itself")

    def open_lane(self, outputs: Sequence[str]) -> "Runtime":
        """Return this model for one thread's `infer`, which need give only these outputs."""
        return self

    def tokenize(self, text: str, add_special_tokens: bool) -> list[int] | None:
        """Encode a text with its markup by the tokenizer in the model's own file, or return None if it has none."""
        return None

    def list_end_tokens(self) -> list[int] | None:
        """List the tokens at which the model ends an answer where it is deployed, or return None if that is unknown."""
        return None

    def read_chat_template(self) -> str | None:
        """Return the chat template in the model's own file: empty if it lacks one, and None if such files have none."""
        return None

    @classmethod
    def framework(cls) -> Any:
        if cls.module is None:
            return None
        try:
            return importlib.import_module(cls.module)
        except Exception as error:
            if is_absent(cls.module, error):
                raise UnavailableError(f"{cls.module} is not installed: pip install {cls.package}") from None
            raise CaseError("load", f"{cls.module} is installed, but can't be imported: {describe(error)}") from error

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("orchestrator.")

    @classmethod
    def is_installed(cls) -> bool:
        return cls.module is None or importlib.util.find_spec(cls.module.partition(".")[0]) is not None

    @classmethod
    def version(cls) -> str | None:
        return cls.module and getattr(importlib.import_module(cls.module.partition(".")[0]), "__version__", None)

    @classmethod
    def devices(cls) -> list[str]:
        """List the devices that work on this machine."""
        return ["cpu"]

    @classmethod
    def explain_absent_devices(cls) -> dict[str, str]:
        """Say why each device that the runtime can use elsewhere is absent here."""
        return {}

    @classmethod
    def require_device(cls, device: str, options: Any) -> None:
        present = cls.devices()
        if device not in present and f"{device}:0" not in present and device.removesuffix(":0") not in present:
            why = cls.explain_absent_devices().get(device.partition(":")[0])
            raise UnavailableError(f"device {device!r} is absent{f' ({why})' if why else ''}; here: {listing(present)}")

    @classmethod
    def require_possible_device(cls, device: str, options: Any) -> None:
        """Refuse an absent device that no machine would have. The framework may not be installed."""
        if cls.knows_devices:
            require_kind_among(device, cls.device_kinds)

    @classmethod
    def resolve_device(cls, device: str, options: dict[str, Any]) -> str:
        """Return the device with the ordinal that the options give. Raise UsageError if the two disagree."""
        return device

    @classmethod
    def list_weight_files(cls, model: Path) -> list[Path]:
        """List the files beside a model that are part of it."""
        return []

    @classmethod
    def fetch_repository(cls, fetch: Callable[[str], Path | None]) -> Path:
        """Fetch the model in a repository on the hub. `fetch` gives each file, or None if there is no such file."""
        raise CaseError("load", "this runtime loads a file, not a repository: write hf://OWNER/REPO@REVISION/FILE")

    @classmethod
    def list_program_files(cls, options: dict[str, Any], folder: Path) -> list[Path]:
        """List the files in the suite's folder that the options name."""
        values = [options.get(key) for key in cls.library_options]
        names = [name for value in values for name in (value if isinstance(value, list) else [value])]
        return [folder / x for x in names if isinstance(x, str) and not x.startswith("/") and (folder / x).is_file()]

    @classmethod
    def would_run(cls, model: "ModelReference", options: dict[str, Any], own_options: dict[str, Any] | None) -> bool:
        """Tell whether a reference with this model can inherit the runtime: OpenVINO can't run `reference.py:f`."""
        return model.suffix is None or cls.also_loads is None or model.suffix in cls.suffixes + cls.also_loads

    @classmethod
    def explain_ignored_keys(cls, options: dict[str, Any]) -> dict[str, str]:
        """Give the reason for each of a side's keys that has no effect with these options."""
        return {}

    @classmethod
    def explain_idle_options(cls, device: str, options: dict[str, Any]) -> dict[str, str]:
        """Give the reason for each option that has no effect."""
        return {}

    @classmethod
    def explain_unmeasurable(cls, options: dict[str, Any]) -> dict[str, str]:
        """Give the reason for each key of `benchmark` that can't be honoured with these options."""
        return {}


def require_kind_among(device: str, kinds: Sequence[str]) -> None:
    kind, index = split_device(device)
    if kind == "cpu" and index:
        raise CaseError("load", f"there is no device {device!r}; write `cpu`")
    if kind not in ("cpu", *kinds):
        advice = suggest(kind, ["cpu", *kinds]) if kinds else "it has only `cpu`"
        raise CaseError("load", f"it has no device {device!r}; {advice}")


def split_device(device: str) -> tuple[str, int]:
    kind, _, index = device.partition(":")
    return kind, int(index or 0)


def locate_library(library: str, folder: Path) -> str:
    """Find a library from the suite's folder. A bare name that isn't there is left to the system's loader."""
    path = folder / Path(library).expanduser()
    if path.is_file():
        return str(path)
    if "/" in library:
        raise CaseError("load", f"no such library: {path}")
    return library
