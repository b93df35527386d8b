import numpy as np

from orchestrator.common.dtypes import are_identical
from orchestrator.execution.outputs.axes import Filler


def test_a_sequence_of_maps_loses_its_filler_and_keeps_its_items():
    filler, rows = Filler(rows=2, size=4), np.array([1, 2, 2, 2])
    output = {"layers": [{"key": rows + layer} for layer in range(3)]}
    assert filler.can_cut(output)
    assert are_identical(filler.cut(output), {"layers": [{"key": rows[:2] + layer} for layer in range(3)]})


def test_a_map_for_each_sample_is_cut_like_rows():
    filler, scores = Filler(rows=2, size=4), [{"cat": np.array(x)} for x in (1, 2, 2, 2)]
    assert filler.can_cut(scores)
    assert filler.cut(scores) == scores[:2]
    assert not filler.can_cut(scores[:3])
