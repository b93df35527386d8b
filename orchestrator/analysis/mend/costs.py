"""What a unit costs in float: bytes, and products that leave low precision."""

import math
from collections.abc import Collection, Container, Sequence

import onnx_ir as ir

from orchestrator.analysis.graphs.parts import GraphParts
from orchestrator.analysis.graphs.units import PRODUCT, Region, Unit
from orchestrator.analysis.graphs.walking import list_names
from orchestrator.records.analyses import LowPrecision

_OF_ANY_UNIT = 0.02  # All units together cost this much besides, since each may undo a fusion.


class Costs:
    def __init__(self, regions: Sequence[Region], source: GraphParts) -> None:
        products = [node for node in source.reads if PRODUCT.search(node.op_type)]
        names = {name for node in products for name in list_names([*node.inputs[:2], node.outputs[0]])}
        weights = source.model.graph.initializers
        shapes = {x: list(weight.shape.numpy()) for x in names & weights.keys() if (weight := weights[x].const_value)}
        shapes |= source.measure_shapes(sorted(names - shapes.keys()), {})
        work = {node.outputs[0].name: _count_multiplications(node, shapes) for node in products}
        self._all_work, self._all_products = sum(work.values()) or 1, len(products)
        self._low = {
            region.tensor: [work.get(node.outputs[0].name, 0) for node in region.products]
            for region in regions
            if region.has_low_product
        }
        self._bytes = {region.tensor: region.added_bytes for region in regions}
        self._totals = sum(self._bytes.values()) or 1, *(x or 1 for x in self._count_low(self._low))

    def _count_low(self, tensors: Collection[str]) -> tuple[int, int]:
        """Return the multiplications and the products that these units have in low precision."""
        products = [work for tensor in tensors for work in self._low.get(tensor, ())]
        return sum(products), len(products)

    def count_bytes(self, unit: Unit) -> int:
        return self._bytes.get(unit.tensor, 0) if unit.scope == "all" else 0

    def measure_arithmetic(self, unit: Unit) -> float:
        return self._count_low([unit.tensor])[0] / self._all_work

    def measure_shares(self, units: Collection[Unit]) -> tuple[float, float]:
        """Return the shares that the units give up: of the bytes that were saved, and of the low arithmetic."""
        work, products = self._count_low({unit.tensor for unit in units})
        size = sum(map(self.count_bytes, units))
        return size / self._totals[0], (work / self._totals[1] + products / self._totals[2]) / 2

    def weigh(self, units: Collection[Unit]) -> float:
        return sum(self.measure_shares(units)) + _OF_ANY_UNIT * len(units) / max(len(self._bytes), 1)

    def measure_saving_left(self, units: Collection[Unit]) -> float:
        """Return the share that is left of what the model saved, in bytes or in arithmetic, whichever is more."""
        size, arithmetic = self.measure_shares(units)
        return max((1 - size) * any(self._bytes.values()), (1 - arithmetic) * bool(self._low))

    def describe_low_precision(self, kept: Container[str]) -> LowPrecision:
        work, products = self._count_low([tensor for tensor in self._low if tensor not in kept])
        return LowPrecision(arithmetic=work / self._all_work, products=products, of=self._all_products)


def _count_multiplications(node: ir.Node, shapes: dict[str, list[int]]) -> int:
    """An operator that isn't a plain product is taken to multiply its first input's last axis away."""
    first, second, result = ([*shapes.get(str(x and x.name), ())] for x in (*node.inputs[:2], node.outputs[0]))
    if node.op_type == "ConvTranspose":
        return math.prod(first) * math.prod(second[1:])
    if "Conv" in node.op_type:
        return math.prod(result) * math.prod(second[1:])
    return math.prod(result) * math.prod(first[:1] if node.attributes.get_int("transA", 0) else first[-1:])
