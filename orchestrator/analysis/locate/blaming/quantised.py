"""In a quantised graph every layer adds an error, so the layers are ranked by the harm that they do to the outputs."""

import math

from orchestrator.analysis.graphs.harm import HarmMeter, HarmSample
from orchestrator.analysis.graphs.units import Region, Unit
from orchestrator.analysis.graphs.walking import LAYOUT_OPERATORS
from orchestrator.analysis.locate.partners.pairs import Pairs, Partner
from orchestrator.analysis.locate.probes.onnx_probe import OnnxProbe
from orchestrator.records.analyses import Culprit, Layer


class Harms:
    """Raises `UnrelatedGraphsError` if the reference isn't the model's source."""

    def __init__(self, model: OnnxProbe, reference: OnnxProbe, sample: HarmSample) -> None:
        meter, self._model, self._reference = HarmMeter(model.parts, reference.parts), model, reference
        regions = {meter.get_own_name(region): region for region in meter.regions}
        self._regions = {x: y for x, y in regions.items() if x in model.points and y.tensor in reference.points}
        self._harms = {x: math.sqrt(meter.measure([sample], [Unit(y.unit)])) for x, y in self._regions.items()}
        self.total = math.hypot(*self._harms.values())

    @property
    def pairs(self) -> Pairs:
        """A tensor that lost its Relu to the quantiser has another partner than its namesake."""
        return {name: Partner(region.tensor) for name, region in self._regions.items()}

    def add_to(self, layers: list[Layer], pairs: Pairs) -> None:
        """Give each layer its harm, and its source's node, which is the name that a quantiser takes."""
        for layer in layers:
            region = self._regions.get(layer.tensor)
            point = self._reference.points[
                str(region.main_node.outputs[0].name) if region else pairs[layer.tensor].name
            ]
            layer.node, layer.op_type, layer.module = point.node, point.op_type, point.module
            layer.harm = self._harms.get(layer.tensor, 0)

    def blame(self, layer: Layer) -> Culprit:
        region = self._regions[layer.tensor]
        nodes = self._list_computing(region)
        if len(nodes) <= 1:
            return Culprit(**dict(layer))
        start = self._reference.trace(nodes[:1], {each.tensor for each in self._regions.values()}).read[0]
        return Culprit(**dict(layer) | {"module": None}, certain=False, between=(start, layer.tensor))

    def _list_computing(self, region: Region) -> list[str]:
        computing = (node for node in region.source if node.op_type not in LAYOUT_OPERATORS | {"Relu", "Clip"})
        return [name for node in computing if (name := str(node.outputs[0].name)) in self._reference.points]
