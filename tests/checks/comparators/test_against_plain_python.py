"""Each rule beside a slow, plain statement of it."""

import functools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import orchestrator
from orchestrator.common import dtypes

# These tests are about the arithmetic, under limits that are often wider than the values.
compare = functools.partial(orchestrator.compare, allow_warnings="zeros-pass")
FLOATS = ["float16", "float32", "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"]
INTEGERS = ["int8", "uint8", "int32", "int64", "uint64", "int4", "uint4"]
bounds = st.sampled_from([0, 1e-7, 0.001, 0.25, 1, 1.9, 3, 2.0**53])
shared = st.fixed_dictionaries(
    {
        "max_mismatch": st.sampled_from([0, 0.1, 0.5, 0.58]),
        "per": st.sampled_from(["element", "row"]),
        "nonfinite": st.sampled_from(["reject", "match_inf", "match_all"]),
    }
)


@st.composite
def pairs(draw, names):
    """Any bit patterns, with some elements equal and some a few steps apart."""
    dtype = dtypes.parse(draw(st.sampled_from(names)))
    shape = draw(st.integers(1, 3)), draw(st.integers(1, 4))
    span = 2 ** dtypes.NARROW_BITS.get(dtype.name, 1 if dtype.name == "bool" else 8 * dtype.itemsize)
    codes = st.integers(0, span - 1)
    if dtypes.kind_of(dtype) == "float":
        with np.errstate(all="ignore"):
            top = float(ml_dtypes.finfo(dtype).max)
            special = np.array([0, -0.0, 1, 1.004, 0.005, np.inf, -np.inf, np.nan, top, -top]).astype(dtype)
        codes |= st.sampled_from(special.view(f"u{dtype.itemsize}").tolist())
    e = [draw(codes) for _ in range(math.prod(shape))]
    a = [
        draw(st.just(code) | codes | st.integers(-3, 3).map(lambda step, code=code: (code + step) % span)) for code in e
    ]
    return [np.array(side, f"u{dtype.itemsize}").view(dtype).reshape(shape) for side in (a, e)]


def plain(array):
    with np.errstate(all="ignore"):
        return dtypes.widen(array).tolist()


def judge_plainly(a, e, options, mismatches, fatal=lambda x, y: False):
    flags, outright = [], False
    for row_a, row_e in zip(plain(a), plain(e), strict=True):
        row = []
        for x, y in zip(row_a, row_e, strict=True):
            if math.isfinite(x) and math.isfinite(y):
                row.append(mismatches(x, y))
                outright |= row[-1] and fatal(x, y)
            else:
                both_nan = x != x and y != y
                row.append(
                    not {"reject": False, "match_inf": x == y, "match_all": x == y or both_nan}[options["nonfinite"]]
                )
                outright |= row[-1]
        flags += [any(row)] if options["per"] == "row" else row
    return sum(flags) <= Fraction(str(options["max_mismatch"])) * len(flags) and not outright, sum(flags), len(flags)


def outcome(check):
    return check.passed, check.metrics["mismatches"], check.metrics["compared"]


def exceeds(value, bound):
    """In exact arithmetic. Within rounding of the bound, float64 may fairly say either."""
    assume(
        value == bound == 0
        or (value == bound and Fraction(float(min(value, 10**300))) == value)
        or abs(value - bound) > bound / 10**14
    )
    return value > bound


def gap(x, y):
    return abs(Fraction(x) - Fraction(y))


@given(pairs([*FLOATS, *INTEGERS, "bool"]), shared)
def test_exact(pair, options):
    assert outcome(compare(*pair, "exact", **options)) == judge_plainly(*pair, options, lambda x, y: x != y)


@given(pairs([*FLOATS, *INTEGERS, "bool"]), shared, bounds, bounds)
def test_tolerance(pair, options, atol, rtol):
    def mismatches(x, y):
        assume(not 0 < abs(y) < 1e-290)
        return exceeds(gap(x, y), Fraction(atol) + Fraction(rtol) * abs(Fraction(y)))

    wanted = judge_plainly(*pair, options, mismatches)
    assert outcome(compare(*pair, atol=atol, rtol=rtol, **options)) == wanted


@given(pairs(INTEGERS), shared, st.integers(0, 3), st.sampled_from([7, 255, 2**32]))
def test_wrap(pair, options, atol, wrap):
    wanted = judge_plainly(*pair, options, lambda x, y: min((x - y) % wrap, (y - x) % wrap) > atol)
    assert outcome(compare(*pair, atol=atol, wrap=wrap, **options)) == wanted


@given(pairs(FLOATS + INTEGERS), shared, bounds, st.sampled_from([0, 1e-3, 1]))
def test_relative(pair, options, max_error, floor):
    def mismatches(x, y):
        assume(not 0 < gap(x, y) < 1e-290)
        return x != y and exceeds(gap(x, y) / Fraction(max(abs(x), abs(y), floor)), Fraction(max_error))

    wanted = judge_plainly(*pair, options, mismatches)
    assert outcome(compare(*pair, "relative", max_error=max_error, floor=floor, **options)) == wanted


@given(pairs(FLOATS + INTEGERS), shared, st.sampled_from([0.001, 0.01]), st.sampled_from([0.1, 1.5]))
def test_dual_threshold(pair, options, t, cap):
    def rate(x, y):
        return gap(x, y) if gap(x, y) < t else gap(x, y) / (Fraction(max(abs(x), abs(y), 2**-14 / t)) + Fraction(1e-9))

    wanted = judge_plainly(
        *pair, options, lambda x, y: exceeds(rate(x, y), Fraction(t)), lambda x, y: exceeds(rate(x, y), Fraction(cap))
    )
    assert outcome(compare(*pair, "dual_threshold", threshold=t, cap=cap, **options)) == wanted


@given(pairs(FLOATS), shared, st.integers(0, 3))
def test_ulp(pair, options, max_ulp):
    kind = pair[0].dtype.type

    def mismatches(x, y):
        with np.errstate(all="ignore"):
            for _ in range(max_ulp):
                x = float(np.nextafter(kind(x), kind(y))) if x != y else x
        return x != y

    assert outcome(compare(*pair, "ulp", max_ulp=max_ulp, **options)) == judge_plainly(*pair, options, mismatches)


def finite_rows(pair):
    a, e = map(plain, pair)
    assume(all(math.isfinite(value) for row in a + e for value in row))
    return [[list(map(Fraction, row)) for row in side] for side in (a, e)]


def dot(x, y):
    return sum(p * q for p, q in zip(x, y, strict=True))


@given(pairs(FLOATS + INTEGERS), st.sampled_from(["tensor", "row"]))
def test_cosine(pair, per):
    def cosine(x, y):
        if not (any(x) and any(y)):
            return float(any(x) == any(y))
        return math.sqrt(dot(x, y) ** 2 / (dot(x, x) * dot(y, y))) * (1 if dot(x, y) > 0 else -1)

    a, e = finite_rows(pair)
    if per == "tensor":
        a, e = ([[value for row in side for value in row]] for side in (a, e))
    elif len(a[0]) == 1:
        with pytest.raises(ValueError, match="`axis`"):
            compare(*pair, "cosine", min=0.5, per=per)
        return
    got = compare(*pair, "cosine", min=0.5, per=per).metrics["cosine"]
    assert got == pytest.approx(min(map(cosine, a, e)), abs=1e-12)


@given(pairs(FLOATS + INTEGERS), st.sampled_from([None, 255]))
def test_snr_and_psnr(pair, peak):
    a, e = ([value for row in side for value in row] for side in finite_rows(pair))
    noise, signal = sum((x - y) ** 2 for x, y in zip(a, e, strict=True)), len(e) * peak**2 if peak else dot(e, e)
    ratio = Fraction(signal) / (noise or 1)
    wanted = (
        math.inf
        if not noise
        else 10 * (math.log10(ratio.numerator) - math.log10(ratio.denominator))
        if signal
        else -math.inf
    )
    check = compare(*pair, "psnr", min_db=20, peak=peak) if peak else compare(*pair, "snr", min_db=20)
    assert check.metrics["db"] == pytest.approx(wanted, abs=1e-8)


scores = st.lists(
    st.lists(st.sampled_from([-math.inf, -1.0, 0.0, 0.5, 2.0]), min_size=4, max_size=4), min_size=3, max_size=3
)


@given(
    scores, st.lists(st.integers(0, 3), min_size=3, max_size=3), st.integers(1, 3), st.sampled_from(["miss", "first"])
)
def test_top_k(rows, labels, k, ties):
    def is_hit(row, label):
        return label in sorted(range(4), key=lambda i: (-row[i], i if ties == "first" else i == label))[:k]

    check = compare(np.array(rows), mode="top_k", labels=labels, k=k, ties=ties)
    assert check.metrics["correct"] == sum(map(is_hit, rows, labels))


@given(scores, scores, st.sampled_from([None, 1, 2, 9]))
def test_ranking(a, e, k):
    def keeps_order(x, y):
        highest = [i for i in range(4) if sum(value > y[i] for value in y) < (k or 4)]
        return all(x[i] > x[j] for i in highest for j in range(4) if y[i] > y[j])

    options = {"k": k} if k else {}
    assert compare(np.array(a), np.array(e), "ranking", **options).metrics["correct"] == sum(map(keeps_order, a, e))


@given(scores, scores)
def test_kl(a, e):
    def divergence(x, y):
        p, q = ([math.exp(value) / sum(map(math.exp, row)) for value in row] for row in (y, x))
        return sum(u * math.log(u / v) if v else math.inf for u, v in zip(p, q, strict=True) if u)

    assume(all(max(row) > -math.inf for row in a + e))
    assert compare(np.array(a), np.array(e), "kl", max=1).metrics["kl"] == pytest.approx(
        max(map(divergence, a, e)), abs=1e-12
    )


@given(pairs(FLOATS + INTEGERS), st.sampled_from([-1.5, 0, 2.0**53]))
def test_range(pair, low):
    wanted = all(math.isfinite(value) and value >= low for row in plain(pair[0]) for value in row)
    assert compare(pair[0], mode="range", min=low).passed == wanted


@given(
    st.lists(st.integers(0, 1), min_size=20, max_size=20),
    st.tuples(*[st.integers(0, 1)] * 4),
    st.sampled_from([1, "replicate"]),
)
def test_border(values, size, fill):
    assume(any(size))
    image, (top, right, bottom, left) = np.reshape(values, (4, 5)), size
    nearest = {(y, x): (min(max(y, top), 3 - bottom), min(max(x, left), 4 - right)) for y in range(4) for x in range(5)}
    wrong = [
        image[at] != (image[inner] if fill == "replicate" else fill) for at, inner in nearest.items() if at != inner
    ]
    assert outcome(compare(image, mode="border", size=size, fill=fill)) == (not any(wrong), sum(wrong), len(wrong))
