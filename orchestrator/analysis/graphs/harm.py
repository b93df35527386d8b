"""Measure how far the outputs move when some units alone are in low precision.

A layer's own error doesn't tell: the pair in front of a softmax may add the least error and do the most harm.
"""

import math
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from orchestrator.analysis.graphs.anchors import Anchors, align
from orchestrator.analysis.graphs.files import save_graph
from orchestrator.analysis.graphs.parts import GraphParts
from orchestrator.analysis.graphs.switches import build_switched, name_switch
from orchestrator.analysis.graphs.units import Region, Unit, list_regions, may_do_harm
from orchestrator.analysis.spread import measure_spread
from orchestrator.analysis.worst_batches import WorstBatch
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.outputs.flattening import flatten
from orchestrator.execution.sides.side import Side
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.runtimes.onnx import graphs
from orchestrator.runtimes.onnxruntime.runtime import OnnxRuntime
from orchestrator.runtimes.options import OnnxRuntimeOptions


class HarmMeter:
    def __init__(self, model: GraphParts, reference: GraphParts) -> None:
        low, source = align(model.model, reference.model)
        anchors = Anchors(low, source)
        main = {value for node in source.graph for value in node.outputs}
        self.regions: list[Region] = [x for x in list_regions(anchors) if x.anchor.source in main and may_do_harm(x)]
        self._low_names = {region.tensor: str(region.anchor.low.name) for region in self.regions}
        switched = build_switched(low, source, anchors, self.regions)
        self._switches = [str(value.name) for value in switched.graph.inputs if value.name not in reference.fed]
        self._fed, self._side = reference.fed, model.side
        self._side.enter("loading a switch for each layer of", "run")
        with tempfile.TemporaryDirectory() as folder:
            save_graph(switched, path := Path(folder, "switched.onnx"), weights_beside=True)
            self._runtime = _load_beside(self._side, path)

    def get_own_name(self, region: Region) -> str:
        """Return the model's name for a region's tensor."""
        return self._low_names[region.tensor]

    def measure(self, samples: Sequence["HarmSample"], units: Collection[Unit]) -> float:
        """Return the outputs' relative error, squared. An `activations` unit stands for its weights alone."""
        on = {name_switch(each) for unit in units for each in (unit, unit.whole)}
        switches = {name: np.array(name in on) for name in self._switches}
        return sum(self._measure_sample(sample, switches) for sample in samples) / len(samples)

    def _measure_sample(self, sample: "HarmSample", switches: Values) -> float:
        inputs = {name: value for name, value in sample.inputs.items() if name in self._fed}
        if sample.exact is None:
            self._side.enter("probing", "run")
            sample.take_exact(self._runtime.infer(inputs | dict.fromkeys(switches, np.array(False))))
        try:
            self._side.enter("probing", "run")
            return sample.measure_error(self._runtime.infer(inputs | switches)) ** 2
        except Exception:  # A wrong value may become an index or a shape, or be more than a hook can take.
            return math.inf


class HarmSample:
    """It holds the source's inputs for one call, and judges some of the graph's own outputs."""

    least_harm = 0.0  # Units that do less together can't explain the case's error.

    def __init__(self, inputs: Values, outputs: Collection[str]) -> None:
        self.inputs, self._names = inputs, list(outputs)
        self.exact: Values | None = None

    def take_exact(self, outputs: Values) -> None:
        self.exact = self._select_judged(outputs)

    def _select_judged(self, outputs: Values) -> Values:
        return {name: outputs[name] for name in self._names}

    def _find_judged(self, name: str, exact: Array) -> Array | None:
        return None

    def measure_error(self, outputs: Values) -> float:
        assert self.exact is not None
        own = self._select_judged(outputs)
        return math.hypot(*(measure_spread(own[x], y, self._find_judged(x, y)).relative for x, y in self.exact.items()))


class BatchSample(HarmSample):
    """It holds one batch, and judges outputs as the case does: after `postprocess`, and masked."""

    def __init__(self, run: CaseRun, worst: WorstBatch, outputs: Collection[str]) -> None:
        assert run.reference is not None
        self._run, self._reference, self._pairing = run, run.reference, worst.pairing
        self._batch = worst.pairing.batch._replace(for_reference=run.intake.prepare_undivided(worst.pairing.batch))
        self._reference.reset()
        inputs = self._reference.build_inputs(run.intake.prepare_undivided(self._batch)) | worst.states[1]
        expected = {} if run.reference.has_later_steps else worst.pairing.expected or {}
        floats = [name for name, value in expected.items() if _is_float(value)]
        super().__init__(inputs, [name for name in floats if name in outputs] or floats)
        self.least_harm = worst.error / 10 if self._names else 0

    def take_exact(self, outputs: Values) -> None:
        self.exact = self._select_judged(outputs)
        if not all(_is_float(self.exact.get(name)) for name in self._names):
            self._names, self.least_harm = [], 0
            self.exact = self._select_judged(outputs)

    def _select_judged(self, outputs: Values) -> Values:
        """Where the case judges no numbers, such as texts or classes, the graph's own outputs stand in."""
        if not self._names:
            cache = self._reference.side.feed.cache
            floats = {name: value for name, value in outputs.items() if _is_float(value)}
            return {name: x for name, x in floats.items() if not cache.is_output(name)} or outputs
        self._reference.reset()
        with self._run.job.setting_findings_aside():
            own = flatten(self._reference.answer(self._batch, timed=outputs).own, self._names)
        return {name: own.get(name, own.get(self._pairing.aliases.get(name, name))) for name in self._names}

    def _find_judged(self, name: str, exact: Array) -> Array | None:
        is_paired = name in self._names and exact.shape == self._pairing.actual[name].shape
        return self._pairing.find_judged(name, self._run.plan) if is_paired else None


def _is_float(value: object) -> bool:
    return isinstance(value, np.ndarray) and dtypes.kind_of(value.dtype) == "float"


def _load_beside(side: Side, path: Path) -> Runtime:
    """Other runtimes compile so many branches badly or not at all, and a CPU must be made to round float16."""
    request, rounds = side.runtime.request, graphs.computes_in_float16(path, True) and side.plan.device == "cpu"
    options = {"graph_optimization_level": "basic", "round_float16": rounds or None}  # Fusions trip over branches.
    if side.loaded.used.runtime == "onnxruntime":
        return side.loaded.load_another(path, **options)
    rounding = OnnxRuntimeOptions.model_validate(options | {"round_float16": True})
    return OnnxRuntime(Request(str(path), "cpu", request.threads, rounding, request.folder))
