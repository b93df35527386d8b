"""The events of an ONNX Runtime profile become the times of layers."""

from collections import defaultdict
from typing import Any

from orchestrator.runtimes.base import ProfiledLayer

_NODE_SUFFIX = "_kernel_time"
_WITH_BODIES = ("If", "Loop", "Scan")
Event = dict[str, Any]


def has_device_times(events: list[Event]) -> bool:
    """Tell whether a build with CUPTI timed the kernels. Otherwise a node's time on a GPU is that of its launch."""
    return any(event["cat"] == "Kernel" for event in events)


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
