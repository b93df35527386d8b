"""A `device` stands for one of ONNX Runtime's execution providers. A profile tells what each of them ran."""

import functools
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.common.errors import CaseError, UnavailableError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import listing, to_one_line
from orchestrator.runtimes import tf32
from orchestrator.runtimes.base import ProfiledLayer, split_device
from orchestrator.runtimes.onnx import graphs

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
_FAMILIES = {"gpu": ("cuda", "migraphx", "rocm", "dml", "webgpu"), "npu": ("qnn", "vitisai", "cann", "rknpu", "vsinpu")}
# Every provider that some build has, for when ONNX Runtime itself isn't there to ask. Azure's only calls endpoints.
DEVICE_KINDS = (
    *(kind for family, members in _FAMILIES.items() for kind in (family, *members)),
    *("tensorrt", "nvtensorrtrtx", "openvino", "dnnl", "coreml", "nnapi", "xnnpack", "acl", "armnn", "snpe", "tvm"),
)
# A provider → its options that lower the precision → the precision that each turns on.
_SHORTCUTS = {
    "cuda": {"use_tf32": "tf32"},
    "tensorrt": {"trt_fp16_enable": "float16", "trt_bf16_enable": "bfloat16", "trt_int8_enable": "int8"},
    "migraphx": {"migraphx_fp16_enable": "float16", "migraphx_bf16_enable": "bfloat16", "migraphx_int8_enable": "int8"},
    "qnn": {"enable_htp_fp16_precision": "float16"},
}
Provider = tuple[str, dict[str, str]]
_NODE_SUFFIX = "_kernel_time"
_WITH_BODIES = ("If", "Loop", "Scan")
Event = dict[str, Any]


def abbreviate(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def format_options(options: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(int(value) if key == "use_tf32" else value) for key, value in options.items()}


def choose_built_in(ort: Any, device: str, options: Mapping[str, Any]) -> list[Provider]:
    """Return the device's provider, and then those that take the nodes which it leaves."""
    kind, index = split_device(device)
    if kind == "cpu" and not index:
        return [(CPU, {})]
    built = {abbreviate(each): each for each in ort.get_available_providers() if each != CPU}
    provider = next((built[name] for name in _FAMILIES.get(kind, (kind,)) if name in built), None)
    if provider is None:
        advice = "onnxruntime-gpu has it" if kind in ("cuda", "tensorrt", "gpu") else "see `options.provider_library`"
        why = f"this build of ONNX Runtime has no provider for it; {advice}"
        raise UnavailableError(f"device {device!r} is absent: {why}")
    if provider == TENSORRT:
        tf32.override()
    if provider in (CUDA, TENSORRT):
        _preload(ort)
    ordinal = {"device_id": str(index)} if index else {}
    cuda = (CUDA, {"use_tf32": "0", **ordinal})
    if provider == CUDA:
        return [(provider, cuda[1] | format_options(options)), (CPU, {})]
    return [(provider, ordinal | format_options(options)), *([cuda] if provider == TENSORRT else []), (CPU, {})]


@functools.cache
def _preload(ort: Any) -> None:
    """Load the CUDA and cuDNN that pip installed, which lie where the loader doesn't look."""
    if hasattr(ort, "preload_dlls"):  # It came with 1.21.
        ort.preload_dlls()


def find_plugged_in(ort: Any, library: str, device: str) -> Any:
    """Find the device among those that a provider in a library of its own offers."""
    kind, index = split_device(device)
    offered = _register(ort, library)
    matching = [each for each in offered if kind in (abbreviate(each.ep_name), each.device.type.name.lower())]
    if index >= len(matching):
        found = listing(f"{abbreviate(each.ep_name)} ({each.device.type.name})" for each in offered)
        if offered and not matching and kind not in _FAMILIES:
            raise CaseError("load", f"{library} is not the provider for {device!r}: it finds {found}")
        raise UnavailableError(f"device {device!r} is absent: {library} finds {found}")
    return matching[index]


_registered: dict[str, set[str]] = {}  # A library → its providers.


def _register(ort: Any, library: str) -> list[Any]:
    if library not in _registered:
        before = Counter(each.ep_name for each in ort.get_ep_devices())
        # Some providers take the name under which they are registered, so it must not come from `device`.
        stem = Path(library).name.partition(".")[0]
        name = next((each for each in ort.get_all_providers() if abbreviate(each) in stem.lower().split("_")), stem)
        try:
            ort.register_execution_provider_library(f"{name}{len(_registered)}" if name in before else name, library)
        except Exception as error:
            raise CaseError("load", f"{library} can't be registered: {to_one_line(str(error), 400)}") from None
        _registered[library] = set(Counter(each.ep_name for each in ort.get_ep_devices()) - before)
    return [each for each in ort.get_ep_devices() if each.ep_name in _registered[library]]


def require_provider(ort: Any, device: str) -> None:
    """Start the provider with none of the user's options, since a misspelt one would read as an absent device."""
    _probe(ort, json.dumps(choose_built_in(ort, device, {})))


@functools.cache
def _probe(ort: Any, providers_json: str) -> None:
    """Start a provider, which may be built in and still lack its driver or its device."""
    providers = [tuple(each) for each in json.loads(providers_json)]
    wanted = providers[0][0]
    try:
        session = ort.InferenceSession(graphs.build_toy_model(), providers=providers, enable_fallback=0)
    except Exception as error:
        raise UnavailableError(f"{wanted} can't start: {to_one_line(str(error), 400)}") from None
    if session.get_providers()[0] != wanted:
        raise UnavailableError(f"{wanted} can't start: its libraries or its driver are missing")


def list_shortcuts(provider: Provider) -> list[str]:
    """List the lower precisions in which a provider may compute."""
    name, settings = abbreviate(provider[0]), {key: value.lower() for key, value in provider[1].items()}
    if name == "openvino":
        stated = settings.get("precision", "fp32" if settings.get("device_type", "cpu") == "cpu" else "fp16")
        return ["float16"] if stated == "fp16" else []
    backend = settings.get("backend_type") or settings.get("backend_path", "htp").rpartition("/")[2]
    if (name == "qnn" and "htp" not in backend) or (name == "cuda" and tf32.is_overridden()):
        return []
    settings.setdefault("enable_htp_fp16_precision", "1")  # No other is on unless stated.
    return [precision for key, precision in _SHORTCUTS.get(name, {}).items() if settings.get(key) in ("1", "true")]


def describe_fallbacks(wanted: str, placed: Sequence[tuple[str, str]]) -> list[Notice]:
    """Warn of nodes that other providers took. `placed` has each node's provider and operator."""
    if all(provider != wanted for provider, _ in placed):
        raise CaseError("load", f"{wanted} took no node of this model, so the device would run none of it")
    notices = []
    for other in sorted({provider for provider, _ in placed} - {wanted}):
        left = Counter(operator for provider, operator in placed if provider == other)
        where = "the CPU" if other == CPU else f"{abbreviate(other)}, not {abbreviate(wanted)}"
        text = f"{sum(left.values())} of {len(placed)} nodes run on {where}: {listing(left, 8)}"
        notices.append(Notice(text, Code.CPU_FALLBACK))
    return notices


def read_layer_times(events: list[Event]) -> list[list[ProfiledLayer]]:
    """Return the layers' times in each run."""
    runs: list[list[ProfiledLayer]] = []
    nodes: list[Event] = []
    on_device: dict[int, float] = defaultdict(float)
    for event in events:
        if event["name"] == "model_run":
            runs.append([_describe_layer(node, on_device[i] or node["own"]) for i, node in enumerate(nodes)])
            nodes, on_device = [], defaultdict(float)
        elif event["cat"] == "Node" and event["name"].endswith(_NODE_SUFFIX):
            nodes.append(event | {"own": max(event["dur"] - _sum_time_within(event, nodes), 0)})
        elif event["cat"] == "Kernel" and nodes:  # They follow the node that launched them.
            on_device[len(nodes) - 1] += event["dur"]
    return runs


def _sum_time_within(event: Event, earlier: list[Event]) -> float:
    """Sum the time in a node's body. An event is written at its end, so the body's events come just before it."""
    total = 0.0
    for node in reversed(earlier) if event["args"]["op_name"] in _WITH_BODIES else ():
        if node["ts"] < event["ts"]:
            break
        total += node["own"]
    return total


def _describe_layer(node: Event, microseconds: float) -> ProfiledLayer:
    name, args = node["name"].removesuffix(_NODE_SUFFIX), node["args"]
    return ProfiledLayer(name=name, node_type=args["op_name"], exec_type=args["provider"], real_ms=microseconds / 1000)
