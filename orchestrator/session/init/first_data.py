"""Choose the data of a first suite: drawn samples, through a checkpoint's processor if there is one."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from pydantic import ValidationError

from orchestrator.common.part_names import EXPORT_FOLDERS
from orchestrator.common.wording import to_flow_yaml
from orchestrator.execution.inspection.trials import DescribeData
from orchestrator.plan.keys import get_adapter
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init.inspected_model import InspectedModel, build_init_task, make_absolute
from orchestrator.session.init.made_up_inputs import OPEN_IMAGE_SIDE, MadeUpInput, render_inputs
from orchestrator.specs.paths import HUB_URL
from orchestrator.tensors.matching import Match, match_tensors
from orchestrator.tensors.plain.signature import TensorInfo

_PICTURES, _USUAL_RANGE = 8, (-2.0, 2.0)
_OWN_IMAGES, _OWN_CLIPS = "format: images, folder: photos", "format: audio, file: clips.tsv, column: path"


class FirstData(NamedTuple):
    text: str  # It is indented to stand in `defaults`.
    keys: dict[str, Any]  # These say the same to a trial.
    feeds: list[dict[str, Match]]  # There is one for each side.
    origin: str = ""  # This part of a checkpoint prepares it.
    inputs: Mapping[str, MadeUpInput] = {}  # There are none if it is a dataset.

    @classmethod
    def of_inputs(cls, inputs: dict[str, MadeUpInput], feeds: list[dict[str, Match]]) -> "FirstData":
        specs = get_adapter("inputs").validate_python({name: each.spec for name, each in inputs.items()})
        return cls(render_inputs(inputs), {"inputs": specs}, feeds, inputs=inputs)


class TriedDataset(NamedTuple):
    keys: dict[str, Any]
    tensors: list[TensorInfo]


def try_dataset(stated: dict[str, Any], pool: WorkerPool) -> TriedDataset | None:
    """Return None if it gives no batch, as when a checkpoint has no processor."""
    keys = {"dataset": get_adapter("dataset").validate_python(stated, context=make_absolute)}
    outcome = pool.perform(DescribeData(), build_init_task(**keys))
    return None if outcome.findings.fault else TriedDataset(keys, outcome.read_result())


def offer_processed_data(sides: list[InspectedModel], pool: WorkerPool) -> Iterator[FirstData]:
    """Yield the data of each processor that comes with a side."""
    for location in list_checkpoints(sides, "preprocessor_config.json"):
        stated: dict[str, Any] = {"format": "made_up", "processor": location}
        if (rows := max(side.fixed_rows for side in sides)) > 1:
            stated |= {"batch": rows, "samples": max(rows, 4)}
        if found := try_dataset(stated, pool):
            own = _OWN_IMAGES if found.tensors[0].name == "pixel_values" else _OWN_CLIPS
            text = (
                f"  # The checkpoint's processor prepares made-up samples. Real ones find more: write `{own}`.\n"
                f"  dataset: {to_flow_yaml(stated)}\n"
            )
            yield FirstData(text, found.keys, [_match_feed(side, found.tensors) for side in sides], "processor")


def offer_pictures(sides: list[InspectedModel]) -> Iterator[FirstData]:
    """Yield drawn pictures for an image model of few bits. It answers all noise alike, so noise would show little."""
    if len(sides[0].required) != 1 or all(side.is_float32 for side in sides):
        return
    (info,) = sides[0].required
    shape = info.shape or ()
    if len(shape) != 4 or 3 not in (shape[1], shape[3]) or info.dtype is None or info.dtype.kind != "f":
        return
    layout, size = ("NCHW", shape[2:]) if shape[1] == 3 else ("NHWC", shape[1:3])
    ranges = (each for side in sides if side.quantisation for each in side.quantisation.input_ranges.values())
    low, high = next(ranges, _USUAL_RANGE)
    rows = max(side.fixed_rows for side in sides)
    stated = {"format": "made_up", "samples": max(rows, _PICTURES), "batch": rows, "layout": layout}
    stated["resize"] = [each if isinstance(each, int) else OPEN_IMAGE_SIDE for each in size]
    stated |= {"mean": float(f"{low / (low - high):.2g}") + 0, "std": float(f"{1 / (high - low):.2g}")}
    text = f"  # Drawn pictures are a start. Real ones find more: write `{_OWN_IMAGES}`, with your `mean` and `std`.\n"
    with contextlib.suppress(ValidationError):  # The range is too narrow to be one of pixels.
        keys = {"dataset": get_adapter("dataset").validate_python(stated)}
        yield FirstData(f"{text}  dataset: {to_flow_yaml(stated)}\n", keys, [{}, {}])


def list_checkpoints(sides: list[InspectedModel], main_file: str) -> list[str]:
    """List where the sides' settings may be, the source's first. A folder on the hub is named by its `main_file`."""
    return list(dict.fromkeys(each for side in reversed(sides) for each in _list_places(side, main_file)))


def _list_places(side: InspectedModel, main_file: str) -> list[str]:
    """Exports on the hub lie one folder below their settings."""
    if side.is_checkpoint:
        return [side.path]
    if not side.is_a_file:
        return []
    hub = HUB_URL.fullmatch(side.path)
    named = PurePosixPath(hub["file"] or "" if hub else side.path)
    folder = named if side.has_parts else named.parent
    folders = [folder, folder.parent] if folder.name in EXPORT_FOLDERS else [folder]
    if not hub:
        return list(map(str, folders))
    repository = side.path.removesuffix(f"/{hub['file']}")
    return [f"{repository}/{each}/{main_file}" if each.name else repository for each in folders]


def _match_feed(side: InspectedModel, given: list[TensorInfo]) -> dict[str, Match]:
    """The dataset's tensors take each side's dtype by themselves."""
    takers = [] if side.is_checkpoint else [info.replace_length(None) for info in side.required]
    matches = {name: each._replace(dtype=None) for name, each in match_tensors(takers, given).items()}
    return {name: each for name, each in matches.items() if each.as_feed() != name}
