import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from orchestrator.common import dtypes
from orchestrator.common.errors import CaseError, DataError
from orchestrator.environments.far_end import frames, wire

TENSORS = arrays.arrays(
    st.sampled_from([dtypes.parse(name) for name in dtypes.NAMES if name not in ("str", *dtypes.NARROW_BITS)]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)
KEYS = st.text() | st.integers() | st.integers(0, 9).map(np.int64)
LEAVES = st.none() | st.integers() | st.text() | st.binary() | TENSORS | TENSORS.map(np.transpose)


def containers(items):
    lists = st.lists(items, max_size=3)
    return lists | lists.map(tuple) | lists.map(dtypes.PerSample) | st.dictionaries(KEYS, items)


def framed(value):
    encoded, buffers = wire.encode(value)
    frames.send(stream := io.BytesIO(), {"value": encoded}, buffers)
    return stream.getvalue()


def received(data, noise=None):
    message, buffers = frames.receive(io.BytesIO(data), wire.allocate, (noise if noise is not None else []).append)
    return wire.decode(message["value"], buffers, None)


def exactly(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()
    if isinstance(value, dict | list | tuple):
        return type(value), [exactly(each) for each in (value.items() if isinstance(value, dict) else value)]
    return value


@settings(max_examples=50)
@given(st.recursive(LEAVES, containers, max_leaves=5), st.binary())
def test_a_value_arrives_to_the_bit_after_any_noise(value, noise):
    heard = []
    assert exactly(received(noise + framed(value), heard)) == exactly(value)
    assert b"".join(heard) == noise


@pytest.mark.parametrize("name", dtypes.NARROW_BITS)
def test_narrow_dtypes_cross(name):
    value = np.ones((2, 3), dtypes.parse(name))
    assert exactly(received(framed(value))) == exactly(value)


def test_another_byte_order_arrives_as_our_own():
    assert exactly(received(framed(np.array([1, 2], ">i4")))) == exactly(np.array([1, 2], "=i4"))


def test_a_message_that_is_cut_short_or_written_into_never_arrives():
    whole = framed({"y": np.arange(4.0)})
    start = whole.index(b"[")
    for i in range(start, len(whole)):
        with pytest.raises(EOFError):
            received(whole[:i])
    for i in range(start, len(whole) - 1):
        with pytest.raises((frames.GarbledError, EOFError)):
            received(whole[:i] + b"noise\n" + whole[i:])


@pytest.mark.parametrize(
    "name",
    ["os:system", "orchestrator.environments.far_end.mirror:remove", "orchestrator.environments.far_end.mirror:Path"],
)
def test_only_our_types_can_be_made(name):
    with pytest.raises(CaseError, match="no type"):
        wire.decode(["own", name, ["x"]], [], None)


def test_an_object_is_refused_not_pickled():
    with pytest.raises(DataError, match="set can't cross"):
        wire.encode({"y": {1}})
