"""Runs parts of one side's graph, on that side's runtime."""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from orchestrator.analysis.locate.graph import OWN, Graph, save
from orchestrator.analysis.spread import Spread
from orchestrator.common.dtypes import Array, Values
from orchestrator.datasets.base import DataBatch
from orchestrator.execution.sides.side import Side
from orchestrator.tensors.plain.signature import copied


class Probe:
    def __init__(self, side: Side, batch: DataBatch, renamed: Mapping[str, str], state: Values) -> None:
        side.reset()
        self.side, self.inputs = side, side.own_inputs(batch) | state
        self.graph = Graph(side.runtime.request.model, self.inputs, renamed)
        self._renamed = renamed

    def outputs(self) -> Values:
        """Of the graph as it is, with its fusions."""
        return {self._renamed.get(name, name): x for name, x in self.side.runtime.infer(copied(self.inputs)).items()}

    def tensors(self, names: Collection[str], given: Mapping[str, Array] | None = None) -> Values:
        made = [name for name in names if name not in self.inputs]
        outputs = self.run(self.graph.part(made, given), given or {}) if made else {}
        return {name: self.inputs[name] for name in names if name in self.inputs} | outputs

    def run(self, model: Any, given: Mapping[str, Array]) -> Values:
        self.side.enter("probing", "run")
        known = {**self.inputs, **given}
        inputs = {value.name: copied(known[value.name]) for value in model.graph.input if value.name in known}
        with tempfile.TemporaryDirectory() as folder:
            save(model, path := Path(folder, "part.onnx"))
            del model
            runtime = self.side.loaded.another(path)
            return {name.removesuffix(OWN): value for name, value in runtime.infer(inputs).items()}


def spread_between(actual: Any, expected: Any, judged: Array | None = None) -> Spread:
    spread = Spread()
    spread.add(actual, expected, judged)
    return spread
