import numpy as np
import pytest

from orchestrator import assert_matches, compare

IMAGE = np.random.default_rng(0).normal(size=(2, 3, 5, 7)).astype("f4")


def test_a_failure_says_how_many_where_and_by_how_much():
    a = np.ones((40, 50), "f4")
    a[7, 9], a[30, 9] = 1.25, 3
    check = compare(a, np.ones_like(a), atol=0.125)
    why = check.explanation
    assert "2 of 2,000 values" in check.message
    assert "all mismatches lie in [7:31, 9]" in check.message
    assert why.worst[0].model_dump() == {
        "index": [30, 9],
        "sample": 30,
        "actual": 3,
        "expected": 1,
        "error": 2,
        "bound": 0.125,
    }
    assert [each.index for each in why.first] == [[7, 9], [30, 9]]
    assert (why.histogram.zeros, sum(why.histogram.counts)) == (1998, 2)
    assert np.argwhere(why.error_map.cells).tolist() == [[2, 6], [12, 6]]


def test_coordinates_are_those_of_the_whole_tensor_despite_a_region():
    a = IMAGE.copy()
    a[1, 2, 3, 4] += 1
    assert compare(a, IMAGE, region="1, 1:, ::-1, 2::2").explanation.worst[0].index == [1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"rtol": 0.01}, {"atol": 1e-3, "max_mismatch": "10%"}])
def test_the_advised_atol_is_the_smallest_that_passes(options):
    a = IMAGE + np.random.default_rng(1).normal(0, 0.05, IMAGE.shape).astype("f4")
    atol = compare(a, IMAGE, **options).metrics["passing_atol"]
    kept = options or {"rtol": 1.3e-6}
    assert compare(a, IMAGE, **{**kept, "atol": atol}).passed
    assert not compare(a, IMAGE, **{**kept, "atol": atol * 0.9999}).passed


@pytest.mark.parametrize(
    ("actual", "words"),
    [
        (IMAGE.transpose(0, 2, 3, 1), "NHWC where NCHW is expected"),
        (IMAGE.transpose(0, 2, 3, 1).reshape(IMAGE.shape), "transposed"),
        (IMAGE.reshape(2, -1), "agree once reshaped"),
        (IMAGE * 255, "constant factor of 255"),
        (IMAGE + 2, "constant offset of 2"),
        (IMAGE * 0, "all zeros"),
        (IMAGE * np.nan, "all NaN"),
    ],
)
def test_plain_patterns_are_named(actual, words):
    assert words in compare(actual, IMAGE).message


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (0.001, 0), (1, 1000)])
def test_noise_is_given_no_pattern(factor, offset):
    noisy = IMAGE + np.random.default_rng(2).normal(size=IMAGE.shape).astype("f4")
    assert compare(noisy * factor + offset, IMAGE).explanation.patterns == []


@pytest.mark.parametrize("factor", [3, -3])
def test_a_factor_is_blamed_for_a_cosine_only_if_it_is_negative(factor):
    check = compare(np.round(IMAGE, 3) * factor, IMAGE, mode="cosine", min=1 - 1e-10)
    assert not check.passed and ("constant factor" in check.message) == (factor < 0)


def test_nan_in_the_reference_is_pointed_out():
    assert "reference has NaN there too" in compare([1.0, np.nan], [1.0, np.nan]).message


def test_a_pass_shows_its_headroom():
    assert compare([1.25], [1.0], atol=0.5).metrics["bound_used"] == 0.5


@pytest.mark.parametrize(
    ("loose", "tight"),
    [
        ({"atol": 10}, {"atol": 1}),
        ({"atol": 1, "max_mismatch": 0.5}, {"atol": 1, "max_mismatch": 0.1}),
        ({"mode": "cosine", "min": 0}, {"mode": "cosine", "min": 0.5}),
        ({"mode": "psnr", "min_db": 20, "peak": 255}, {"mode": "psnr", "min_db": 20, "peak": 1}),
        ({"mode": "kl", "max": 5, "axis": -1}, {"mode": "kl", "max": 0.01, "axis": -1}),
    ],
)
@pytest.mark.parametrize("copies", [1, 200])
def test_a_check_that_zeros_would_pass_fails(loose, tight, copies):
    e = np.tile(IMAGE, (copies, 1, 1, 1))
    doubted, accepted = compare(e, e, **loose), compare(e, e, **loose, allow_warnings=["zeros-pass"])
    assert (doubted.passed, accepted.passed, accepted.warnings[0][-12:]) == (False, True, "[zeros-pass]")
    assert (check := compare(e, e, **tight)).passed and not check.warnings


@pytest.mark.parametrize("mode", [{"mode": "cosine", "min": -1}, {"mode": "snr", "min_db": -99}, {"mode": "range"}])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nonfinite_values_fail_the_loosest_check(mode, bad):
    assert not compare([1.0, bad], [1.0, bad], **mode).passed


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (["a"], {"mode": "cosine", "min": 1}, "makes no sense for str"),
        ([1j], {"mode": "ulp", "max_ulp": 1}, "makes no sense for complex128"),
        ([1.0], {"region": "3:"}, "selects nothing"),
        ([1.0], {"atoll": 1}, "did you mean 'atol'"),
        ([], {"mode": "cosine", "min": 1}, "nothing to judge"),
        ([[1.0], [2.0]], {"mode": "kl", "max": 1}, "two or more"),
        (1.0, {"mode": "kl", "max": 1}, "two or more"),
        (1.0, {"mode": "top_k"}, "two or more"),
    ],
)
def test_what_cannot_be_judged_is_an_error(values, options, words):
    with pytest.raises(ValueError, match=words):
        compare(np.array(values), np.array(values), **options)


def test_digits_survive_across_dtypes():
    loose = {"mode": "exact", "check_dtype": False}
    assert not compare(np.array([2**53 + 1]), np.array([2.0**53]), **loose).passed
    assert not compare(np.array([-1]), np.array([2**64 - 1], "u8"), **loose).passed
    assert compare(np.array([2**62], "u8"), np.array([2**62]), **loose).passed
    assert not compare(np.array([2**53 + 1]), np.array([0]), atol=2.0**53).passed


def test_a_check_is_true_only_if_it_passed_and_takes_numpy_scalars():
    assert compare([np.float32(1)], np.ones(1, "f4"), "ulp", max_ulp=np.int64(0))
    assert not compare(np.eye(2), mode="top_k", labels=list(np.array([0, 0])))


def test_complex_values():
    assert compare(np.array([3 + 4j]), np.array([0j]), atol=5).passed
    assert not compare(np.array([complex(np.nan, 1)]), np.array([complex(np.nan, 2)]), nonfinite="match_all").passed
    assert compare(np.array([1j]), np.array([1 + 0j]), "cosine", min=0.5).metrics["cosine"] == 0


@pytest.mark.heavy
def test_torch_tensors_are_taken_as_they_are():
    import torch

    tensor = torch.tensor([1.0, 2.0], dtype=torch.bfloat16, requires_grad=True)
    assert_matches(tensor, [1.0, 2.0], "exact")
    with pytest.raises(AssertionError, match="dtype bfloat16, expected float32"):
        assert_matches(tensor, tensor.float())
