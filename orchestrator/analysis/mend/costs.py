"""What a unit costs in float: bytes, and products that leave low precision."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import onnx_ir as ir

from orchestrator.analysis.graphs.parts import GraphParts
from orchestrator.analysis.graphs.units import Region, Unit
from orchestrator.analysis.graphs.walking import list_names
from orchestrator.records.analyses import LowPrecision
from orchestrator.runtimes.onnx.quantisation import PRODUCT

_OF_ANY_UNIT = 0.02  # All units together cost this much besides, since each may undo a fusion.


class Way(NamedTuple):
    """This is one way through the branches of a source, or of one of its parts."""

    graph: GraphParts
    part: str = ""
    repeats: int = 1


class Costs:
    def __init__(self, regions: Mapping[Unit, Region], ways: Iterable[Way]) -> None:
        """A product that lies on none of these ways costs nothing."""
        work: dict[tuple[str, str], int] = {}
        for graph, part, repeats in ways:
            work |= {(part, x): max(repeats * n, work.get((part, x), 0)) for x, n in _count_work(graph).items()}
        self._all_work, self._all_products = sum(work.values()) or 1, len(work)
        self._low = {
            unit: [work[key] for node in region.products if (key := (unit.part, _name_product(node))) in work]
            for unit, region in regions.items()
            if region.has_low_product
        }
        self._bytes = {unit: region.added_bytes for unit, region in regions.items()}
        self._saved_bytes, (self._low_work, self._low_products) = sum(self._bytes.values()), self._count_low(self._low)

    def _count_low(self, units: Collection[Unit]) -> tuple[int, int]:
        """Return the multiplications and the products that these units have in low precision."""
        products = [work for whole in {unit.whole for unit in units} for work in self._low.get(whole, ())]
        return sum(products), len(products)

    def count_bytes(self, unit: Unit) -> int:
        return self._bytes.get(unit, 0)

    def measure_arithmetic(self, unit: Unit) -> float:
        return self._count_low([unit])[0] / self._all_work

    def _measure_shares(self, units: Collection[Unit]) -> tuple[float, float, float]:
        """Return the shares that the units give up: of the bytes saved, the low multiplications and their products."""
        work, products = self._count_low(units)
        size = sum(map(self.count_bytes, units))
        return size / (self._saved_bytes or 1), work / (self._low_work or 1), products / (self._low_products or 1)

    def weigh(self, units: Collection[Unit]) -> float:
        size, work, products = self._measure_shares(units)
        return size + (work + products) / 2 + _OF_ANY_UNIT * len(units) / len(self._bytes)

    def measure_saving_left(self, units: Collection[Unit]) -> float:
        """Return the share that is left of what the model saved, in bytes or in arithmetic, whichever is more."""
        size, work, _ = self._measure_shares(units)
        shares = [1 - size] * bool(self._saved_bytes) + [1 - work] * bool(self._low_work)
        return max(shares, default=1 - len(units) / len(self._bytes))

    def describe_low_precision(self, kept: Collection[Unit]) -> LowPrecision:
        work, products = self._count_low(self._low.keys() - {unit.whole for unit in kept})
        return LowPrecision(arithmetic=work / self._all_work, products=products, of=self._all_products)


def _name_product(node: ir.Node) -> str:
    return list_names(node.outputs)[0]


def _count_work(source: GraphParts) -> dict[str, int]:
    """Return the multiplications of each product that the outputs need."""
    graph = source.model.graph
    products = [node for node in source.find_nodes(list_names(graph.outputs)) if PRODUCT.search(node.op_type)]
    names = {name for node in products for name in (*list_names(node.inputs[:2]), _name_product(node))}
    weights = {name: graph.initializers[name].const_value for name in names & graph.initializers.keys()}
    shapes = {name: list(weight.shape.numpy()) for name, weight in weights.items() if weight is not None}
    shapes |= source.measure_shapes(sorted(names - shapes.keys()), {})
    return {_name_product(node): _count_multiplications(node, shapes) for node in products}


def _count_multiplications(node: ir.Node, shapes: dict[str, list[int]]) -> int:
    """An operator that isn't a plain product is taken to multiply its first input's last axis away."""
    first, second = (shapes.get(name, []) for name in [*list_names(node.inputs[:2]), "", ""][:2])
    result = shapes[_name_product(node)]
    if node.op_type in ("LSTM", "GRU"):  # Each step multiplies the input, and the state, by all gates' weights.
        hidden = node.attributes.get_int("hidden_size", 0)
        return math.prod(first[:-1]) * math.prod(second[:-1]) * (first[-1] + hidden)
    if node.op_type == "ConvTranspose":
        return math.prod(first) * math.prod(second[1:])
    if "Conv" in node.op_type:
        return math.prod(result) * math.prod(second[1:])
    return math.prod(result) * math.prod(first[:1] if node.attributes.get_int("transA", 0) else first[-1:])
