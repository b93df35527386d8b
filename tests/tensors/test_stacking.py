import numpy as np
import pytest

from orchestrator.tensors.plain.uneven import Stack


@pytest.mark.parametrize(
    "batches",
    [
        [np.arange(6).reshape(3, 2).T, *[np.ones((1, 3), int)] * 40, np.full((2, 3), 0.5)],
        [np.array(["a"], object), np.array([], object), np.array(["b", "c"], object)],
    ],
)
def test_batches_stack_as_they_would_concatenate(batches):
    stack = Stack(batches[0])
    for batch in batches[1:]:
        stack.add(batch)
    np.testing.assert_array_equal(stack.finish(), np.concatenate(batches), strict=True)
