"""The probe for ONNX runs parts of one side's graph, on that side's runtime."""

import math
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

import onnx_ir as ir

from orchestrator.analysis.locate.onnx_graph import OWN, OnnxGraph, declare_tensor
from orchestrator.analysis.locate.probe import Exported
from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.sides.side import Side
from orchestrator.tensors.plain.signature import copy_value


class OnnxProbe(OnnxGraph):
    def __init__(self, side: Side, inputs: Values, renamed: Mapping[str, str]) -> None:
        super().__init__(side.runtime.request.model, inputs, renamed)
        self.side, self.inputs, self._renamed = side, inputs, renamed

    def run_whole(self) -> Values:
        return {
            self._renamed.get(name, name): x for name, x in self.side.runtime.infer(copy_value(self.inputs)).items()
        }

    def capture(self, names: Collection[str]) -> Values:
        return self.replay(names, {})

    def replay(self, names: Collection[str], given: Mapping[str, Array]) -> Values:
        return self._run(self.build_part(names, given), given) if names else {}

    def count_elements(self, names: Collection[str]) -> dict[str, int]:
        part = self.build_part(names, {})
        for i, value in enumerate(list(part.outputs)):
            part.append(node := ir.node("Shape", [value], outputs=[ir.Value(name=f"{value.name}{OWN}")]))
            part.outputs[i] = node.outputs[0]
        return {name: math.prod(shape.tolist()) for name, shape in self._run(part, {}).items()}

    def export(
        self, path: Path, name: str, value: Array, given: Mapping[str, Array], input_names: Mapping[str, str]
    ) -> Exported:
        part = self.build_part([name], given)
        declare_tensor(part.outputs[0], value)
        inputs = {each.name: each for each in part.inputs if each.name and each.name in given}
        for key in filter(input_names.__contains__, inputs):
            inputs[key].name = input_names[key]  # The old name stays too, for the branches that read it.
            part.insert_before(part[0], ir.node("Identity", [inputs[key]], outputs=[ir.Value(name=key)]))
        self.save(part, path)
        return Exported(list(inputs), len(part))

    def _run(self, part: ir.Graph, given: Mapping[str, Array]) -> Values:
        self.side.enter("probing", "run")
        wanted = {value.name for value in part.inputs}
        inputs = {name: copy_value(value) for name, value in {**self.inputs, **given}.items() if name in wanted}
        with tempfile.TemporaryDirectory() as folder:
            self.save_in_pieces(part, path := Path(folder, "part.onnx"))
            runtime = self.side.loaded.another(path)
            return {name.removesuffix(OWN): value for name, value in runtime.infer(inputs).items()}
