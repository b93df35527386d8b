"""A unit is the least that can go back to float: the nodes that make one anchor from the anchors before it."""

import re
from collections.abc import Container, Iterator
from typing import Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from orchestrator.analysis.graphs.anchors import CLIPPING, Anchor, Anchors
from orchestrator.analysis.graphs.files import read_weight
from orchestrator.analysis.graphs.walking import LAYOUT_OPERATORS, count_bytes, find_region, list_weights
from orchestrator.runtimes.onnx.quantisation import PRODUCT

_IN_INTEGERS = re.compile(r"Integer|NBits|Bnb4|^DynamicQuantize(?!Linear)|^Q(Linear|Gemm|Attention|MoE)")


class Unit(NamedTuple):
    """`activations` drops a product's Q/DQ pairs and leaves its weights small. `all` puts the source's nodes back."""

    tensor: str  # The source's name for the anchor.
    scope: Literal["activations", "all"] = "all"
    part: str = ""  # It lies in this part of an encoder-decoder.

    @property
    def whole(self) -> "Unit":
        return self._replace(scope="all")

    @property
    def activations(self) -> "Unit":
        return self._replace(scope="activations")


class Region(NamedTuple):
    """These nodes make one anchor, in each graph."""

    anchor: Anchor
    low: list[ir.Node]
    source: list[ir.Node]

    @property
    def tensor(self) -> str:
        return str(self.anchor.source.name)

    @property
    def unit(self) -> str:
        return self.anchor.unit

    @property
    def main_node(self) -> ir.Node:
        """This is the source's node that users know the unit by."""
        return [self.source[-1], *self.products][-1]

    @property
    def products(self) -> list[ir.Node]:
        return [node for node in self.source if PRODUCT.search(node.op_type)]

    @property
    def added_bytes(self) -> int:
        return max(count_bytes(list_weights(self.source)) - count_bytes(list_weights(self.low)), 0)

    @property
    def has_low_product(self) -> bool:
        products = [node for node in self.low if PRODUCT.search(node.op_type)]
        return any(_IN_INTEGERS.search(node.op_type) or all(map(_is_low, node.inputs[:2])) for node in products)

    def list_pairs(self, varying: Container[ir.Value]) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Yield what comes out of each Q/DQ pair on an activation, with what goes into it."""
        for node in (each for each in self.low if each.op_type == "DequantizeLinear" and each.outputs[0] in varying):
            quantiser = node.inputs[0] and node.inputs[0].producer()
            clips = node.outputs[0] is self.anchor.low and self.source[-1].op_type in CLIPPING
            if quantiser and quantiser.op_type == "QuantizeLinear" and quantiser.inputs[0] and not clips:
                yield node.outputs[0], quantiser.inputs[0]

    def can_keep_weights_small(self, varying: Container[ir.Value]) -> bool:
        return bool(self.products and self.added_bytes and any(self.list_pairs(varying)))


def list_regions(anchors: Anchors) -> Iterator[Region]:
    for anchor in (each for each in anchors.all if not each.is_fixed):
        yield Region(anchor, find_region(anchor.low, anchors.ends), find_region(anchor.source, anchors.ends))


def index_units(anchors: Anchors) -> dict[str, Region]:
    """Return one region for each unit that may do harm. Two branches may both have it."""
    units: dict[str, Region] = {}
    for region in filter(may_do_harm, list_regions(anchors)):
        units.setdefault(region.unit, region)
    return units


def may_do_harm(region: Region) -> bool:
    """Tell whether the model makes this tensor otherwise than its source does."""
    if not region.source or region.source[-1].op_type in ("Shape", "Size"):
        return False
    if list(map(_describe, region.low)) != list(map(_describe, region.source)):
        return True
    weights = zip(list_weights(region.low), list_weights(region.source), strict=False)
    return any(not np.array_equal(read_weight(own), read_weight(theirs)) for own, theirs in weights)


def _describe(node: ir.Node) -> object:
    settings = {name: repr(x.value) for name, x in node.attributes.items() if x.type != ir.AttributeType.TENSOR}
    return node.op_type, settings, [value and value.dtype for value in (*node.inputs, *node.outputs)]


def _is_low(value: ir.Value | None) -> bool:
    if value is None or value.dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16):
        return value is not None
    if (maker := value.producer()) is None:
        return False
    return maker.op_type == "DequantizeLinear" or (maker.op_type in LAYOUT_OPERATORS and _is_low(maker.inputs[0]))
