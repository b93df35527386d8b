"""Choose the data of a first suite: what a checkpoint's processor makes of drawn samples, or else made-up tensors."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from orchestrator.common.wording import to_flow_yaml
from orchestrator.execution.first_trials import DescribeData
from orchestrator.plan.keys import get_adapter
from orchestrator.scheduler.pool import WorkerPool
from orchestrator.session.init.inspected_model import InspectedModel, build_init_task, make_absolute
from orchestrator.session.init.made_up_inputs import MadeUpInput, render_inputs
from orchestrator.specs.paths import HUB_URL
from orchestrator.tensors.matching import Match, match_tensors
from orchestrator.tensors.plain.signature import TensorInfo

_OWN_IMAGES, _OWN_CLIPS = "format: images, folder: photos", "format: audio, file: clips.tsv, column: path"


class FirstData(NamedTuple):
    text: str  # It is indented to stand in `defaults`.
    keys: dict[str, Any]  # These say the same to a trial.
    feeds: list[dict[str, Match]]  # There is one for each side.

    @classmethod
    def of_inputs(cls, inputs: dict[str, MadeUpInput], feeds: list[dict[str, Match]]) -> "FirstData":
        specs = get_adapter("inputs").validate_python({name: each.spec for name, each in inputs.items()})
        return cls(render_inputs(inputs), {"inputs": specs}, feeds)


def offer_processed_data(sides: list[InspectedModel], pool: WorkerPool) -> Iterator[FirstData]:
    """Yield the data of each processor that comes with a side, starting with the source's."""
    for location in dict.fromkeys(each for side in reversed(sides) for each in _list_checkpoints(side)):
        stated: dict[str, Any] = {"format": "made_up", "processor": location}
        if (rows := max(side.fixed_rows for side in sides)) > 1:
            stated |= {"batch": rows, "samples": max(rows, 4)}
        keys = {"dataset": get_adapter("dataset").validate_python(stated, context=make_absolute)}
        outcome = pool.perform(DescribeData(), build_init_task(**keys))
        if outcome.findings.fault:
            continue
        given = outcome.read_result()
        own = _OWN_IMAGES if given[0].name == "pixel_values" else _OWN_CLIPS
        text = (
            f"  # The checkpoint's processor prepares made-up samples. Real ones find more: write `{own}`.\n"
            f"  dataset: {to_flow_yaml(stated)}\n"
        )
        yield FirstData(text, keys, [_match_feed(side, given) for side in sides])


def _list_checkpoints(side: InspectedModel) -> list[str]:
    """List where a side's processor may be. Exports on the hub lie one folder below their settings."""
    if side.is_checkpoint:
        return [side.path]
    if not side.is_a_file:
        return []
    hub = HUB_URL.fullmatch(side.path)
    folder = PurePosixPath(hub["file"] if hub else side.path).parent
    folders = [folder, folder.parent] if folder.name in ("onnx", "openvino") else [folder]
    if not hub:
        return list(map(str, folders))
    repository = side.path.removesuffix(f"/{hub['file']}")
    return [f"{repository}/{each}/preprocessor_config.json" if each.name else repository for each in folders]


def _match_feed(side: InspectedModel, given: list[TensorInfo]) -> dict[str, Match]:
    """The dataset's tensors take each side's dtype by themselves."""
    takers = [] if side.is_checkpoint else [info.replace_length(None) for info in side.required]
    matches = {name: each._replace(dtype=None) for name, each in match_tensors(takers, given).items()}
    return {name: each for name, each in matches.items() if each.as_feed() != name}
