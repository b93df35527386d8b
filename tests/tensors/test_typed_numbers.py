import numpy as np
import pytest

from orchestrator import compare
from orchestrator.common import dtypes
from orchestrator.tensors.typed_numbers import convert_without_rounding


def test_numpys_own_spelling_of_a_float16_is_that_value():
    values = np.arange(0, 2**16, 13, dtype="u2").view("f2")
    values = np.concatenate([values[np.isfinite(values)], np.exp2(np.arange(-24.0, 16)).astype("f2")])
    spelt = np.array([float(str(value)) for value in values])
    np.testing.assert_array_equal(convert_without_rounding(spelt, values.dtype), values, strict=True)


@pytest.mark.parametrize(
    ("dtype", "typed", "read"),
    [
        ("bfloat16", [1.234, 1.2345678, 1.235, 301], [1.234375, 1.2345678, 1.235, 301]),
        ("float16", [0.1, 0.10001, 70_000, 1e-9, np.inf], [0.0999755859375, 0.10001, 70_000, 1e-9, np.inf]),
        ("float8_e4m3fn", [0.1, 0.104, 1000], [0.1015625, 0.104, 1000]),
    ],
)
def test_any_other_number_keeps_its_digits(dtype, typed, read):
    assert convert_without_rounding(np.array(typed), dtypes.parse(dtype)).tolist() == read


def test_it_holds_for_either_side():
    narrow = np.array([1.2345678]).astype(dtypes.parse("bfloat16"))
    for sides in ((narrow, [1.2345678]), ([1.2345678], narrow)):
        assert compare(*sides, atol=1e-6).metrics["max_abs_error"] == pytest.approx(1.2345678 - 1.234375)
        assert compare(*sides, "exact")
