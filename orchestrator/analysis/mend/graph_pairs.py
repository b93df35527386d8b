"""`mend` edits each of a model's graphs with nodes of its source. Most models have one, and an encoder-decoder more."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from orchestrator.analysis.graphs.anchors import Anchors, align
from orchestrator.analysis.graphs.files import count_weight_bytes, load_graph, save_graph
from orchestrator.analysis.graphs.hybrid import build_hybrid
from orchestrator.analysis.graphs.units import Region, Unit, index_units
from orchestrator.analysis.mend.exclusions import Exclusions, list_exclusions
from orchestrator.analysis.mend.work import name_mended
from orchestrator.execution.sides.loaded import Loaded
from orchestrator.tensors.plain.onnx_values import list_weight_files


class Saved(NamedTuple):
    graphs: dict[str, str]  # Each file goes by its part, or by "" if it is the whole.
    written: list[Path]
    added_bytes: int


class GraphPairs:
    def __init__(self, model: Loaded, source: Loaded) -> None:
        self._files = model.files
        self._pairs = {x: align(*(load_graph(Path(side.files[x])) for side in (model, source))) for x in model.files}
        self.regions: dict[Unit, Region] = {}
        self.varying: set[ir.Value] = set()
        for part, pair in self._pairs.items():
            anchors = Anchors(*pair)
            self.regions |= {Unit(name, "all", part): region for name, region in index_units(anchors).items()}
            self.varying |= anchors.varying

    def save_to_try(self, kept: Collection[Unit], folder: Path) -> Saved:
        """A part that stays as it is isn't written again."""
        saved = Saved(dict(self._files), [], 0)
        for part in {unit.part for unit in kept} or self._files.keys() & {""}:
            saved = self._save(part, kept, folder / name_mended(part), saved, weights_beside=True)
        return saved

    def save_to_deliver(self, kept: Collection[Unit], folder: Path) -> Saved:
        saved = Saved({}, [], 0)
        for part, file in self._files.items():
            beside = bool(list_weight_files(Path(file)))
            saved = self._save(part, kept, folder / name_mended(part), saved, weights_beside=beside)
        return saved

    def _save(self, part: str, kept: Collection[Unit], path: Path, so_far: Saved, *, weights_beside: bool) -> Saved:
        low, source = self._pairs[part]
        own = [unit for unit in kept if unit.part == part]
        model = build_hybrid(low, source, own) if own or not part else load_graph(Path(self._files[part]))
        model.producer_name, model.producer_version = "orchestrator", None
        path.parent.mkdir(parents=True, exist_ok=True)
        written = save_graph(model, path, weights_beside=weights_beside)
        added = count_weight_bytes(model) - count_weight_bytes(low)
        return Saved(so_far.graphs | {part: str(path)}, so_far.written + written, so_far.added_bytes + added)

    def list_exclusions(self, kept: Collection[Unit]) -> dict[str, Exclusions]:
        return {
            part: list_exclusions([self.regions[unit.whole] for unit in kept if unit.part == part], *pair)
            for part, pair in self._pairs.items()
        }
