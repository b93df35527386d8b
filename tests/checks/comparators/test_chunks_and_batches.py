"""Modes that judge rows or whole tensors give the figures of the whole, however the values are cut up."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from orchestrator import compare
from orchestrator.checks.numerics.threaded_chunks import CHUNK
from orchestrator.common import dtypes

# Many chunks on several threads; rows longer than a chunk; and more rows than one chunk takes.
SHAPES = [(3, 37, 20_011), (3, CHUNK + 77), (40_001, 7)]
DECIBELS_IN_FLOAT32 = 1e-5
CHECKS = {
    "kl": {"mode": "kl", "max": 1e-3},
    "rows": {"mode": "cosine", "min": 0.9999, "per": "row"},
    "cosine": {"mode": "cosine", "min": 0.9999999},
    "snr": {"mode": "snr", "min_db": 70},
    "ranking": {"mode": "ranking", "k": 5},
    "top_k": {"mode": "top_k"},
}


def logits(shape, noise):
    random = np.random.default_rng(0)
    e = 3 * random.standard_normal(shape, np.float32)
    return e + noise * random.standard_normal(shape, np.float32), e


def rows_of(*sides):
    return [side.astype(np.float64).reshape(-1, side.shape[-1]) for side in sides]


def divergences(a, e):
    log_q, log_p = (log_softmax(side, 1) for side in rows_of(a, e))
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.exp(log_p) * (log_p - log_q), posinf=np.inf).sum(1)


def cosines_of(a, e):
    return (a * e).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(e, axis=-1)


def best_five(rows):
    five = np.argpartition(-rows, 4)[:, :5]
    return np.take_along_axis(five, np.argsort(-np.take_along_axis(rows, five, 1)), 1)


def figures_of_the_whole(a, e):
    kl, (a, e) = divergences(a, e), rows_of(a, e)
    cosines, same_best = cosines_of(a, e), a.argmax(1) == e.argmax(1)
    figures = {
        "kl": {"kl": kl.max(), "mean_kl": kl.mean(), "top1_agreement": same_best.mean(), "rows": len(kl)},
        "rows": {"cosine": cosines.min(), "mean_cosine": cosines.mean()},
        "cosine": {"cosine": cosines_of(a.flatten(), e.flatten())},
        "snr": {"db": 10 * np.log10(np.square(e).sum() / np.square(a - e).sum())},
        "ranking": {"correct": (best_five(a) == best_five(e)).all(1).sum()},
        "top_k": {"correct": same_best.sum()},
    }
    return {name: {key: float(x) for key, x in metrics.items()} for name, metrics in figures.items()}


def assert_figures(metrics, wanted):
    closeness = {"abs": DECIBELS_IN_FLOAT32} if "db" in wanted else {"rel": 1e-10}
    assert {key: metrics[key] for key in wanted} == pytest.approx(wanted, **closeness)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_figures_across_chunks(shape):
    a, e = logits(shape, 0.05)
    before = a.copy(), e.copy()
    for name, wanted in figures_of_the_whole(a, e).items():
        assert_figures(compare(a, e, **CHECKS[name]).metrics, wanted)
        assert_figures(compare(np.asfortranarray(a), e, **CHECKS[name]).metrics, wanted)
    np.testing.assert_array_equal((a, e), before)


@pytest.mark.parametrize("noise", [1e-4, 1e-2, 0.5, 5])
@pytest.mark.parametrize("gain", [1, 1.05])
@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1, 1e25])
def test_float32_keeps_the_digits_of_a_small_gap(noise, gain, scale):
    a, e = logits((8, CHUNK // 8), noise)
    a, e = a * np.float32(gain * scale), e * np.float32(scale)
    wide = a.astype(np.float64), e.astype(np.float64)
    cosine, exact = (compare(*sides, **CHECKS["rows"]).metrics["cosine"] for sides in ((a, e), wide))
    assert 1 - cosine == pytest.approx(1 - exact, rel=1e-5, abs=0)
    db, exact = (compare(*sides, **CHECKS["snr"]).metrics["db"] for sides in ((a, e), wide))
    assert db == pytest.approx(exact, abs=DECIBELS_IN_FLOAT32)


def test_figures_across_batches(project):
    a, e = logits((23, 5, 301), 0.05)
    a[19, 3] = e[19, 3, ::-1]
    np.save(project / "a.npy", a)
    np.save(project / "e.npy", e)
    project.write("code.py", "def same(x): return x")
    dataset = {"format": "arrays", "inputs": {"x": "a.npy"}, "expected": {"y": "e.npy"}}
    case = {"model": "code.py:same", "compare": list(CHECKS.values())}
    run = project.run([{"name": f"by{size}", "dataset": {**dataset, "batch": size}, **case} for size in (1, 7)])
    for case_id in ("by1", "by7"):
        for i, wanted in enumerate(figures_of_the_whole(a, e).values()):
            assert_figures(run.metrics(case_id, i), wanted)
        assert all("row 98 of 115" in check["message"] for check in run[case_id]["checks"][:2])


@pytest.fixture(scope="module")
def wide():
    return logits(SHAPES[0], 0)[1]


@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
def test_one_bad_row_in_the_last_chunk_fails(wide, check):
    a = wide.copy()
    assert compare(a, wide, **check).passed
    a[-1, -1] *= -1
    failed = compare(a, wide, **check)
    assert not failed.passed
    assert [sample.row for sample in failed.explanation.samples][:1] in ([110], [])


@pytest.mark.grid
@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("check", [*CHECKS.values(), {"mode": "psnr", "min_db": 0, "peak": 1}], ids=[*CHECKS, "psnr"])
def test_one_nan_in_any_chunk_fails(wide, name, check):
    sound = wide.astype(dtypes.parse(name))
    for place in (0, CHUNK + 5, -1):
        spoilt = sound.copy()
        spoilt.flat[place] = np.nan
        for sides, subject in (((spoilt, sound), "the output"), ((sound, spoilt), "expected")):
            failed = compare(*sides, **check)
            assert not failed.passed
            assert failed.message.startswith(f"{subject} holds 1 NaN among")


def test_nan_in_the_reference_fails_top_k_with_labels(wide):
    e = wide.copy()
    e[2, 30, 5] = np.nan
    assert "expected holds 1 NaN" in compare(wide, e, "top_k", labels=wide.argmax(-1)).message


@pytest.mark.parametrize("name", ["rows", "cosine", "snr"])
@pytest.mark.parametrize("other", [0, 1, np.inf])
def test_infinity_in_a_late_chunk_fails(wide, name, other):
    a, e = wide.copy(), np.full_like(wide, min(other, 1))
    a.flat[-5], e.flat[-5] = np.inf, other
    assert compare(a, e, **CHECKS[name]).message == "infinity in 1 value"


@pytest.mark.parametrize("noise", [1e-5, 1e-6])
def test_a_tiny_kl_keeps_its_digits(noise):
    a, e = logits((8, 49_152), noise)
    a, e = a + 20, e + 20
    p, d = softmax(rows_of(e)[0], 1), np.subtract(*rows_of(a, e))
    half_the_variance = (p * (d - (p * d).sum(1, keepdims=True)) ** 2).sum(1) / 2  # Which the KL tends to.
    assert compare(a, e, "kl", max=1).metrics["mean_kl"] == pytest.approx(
        float(half_the_variance.mean()), rel=0.02, abs=0
    )
    assert compare(e.copy(), e, "kl", max=0).passed


def test_kl_with_tokens_that_are_masked_out():
    a, e = logits(SHAPES[0], 0.05)
    a[..., 100:900] = e[..., 100:1000] = -np.inf
    assert compare(a, e, "kl", max=1).metrics["mean_kl"] == pytest.approx(divergences(a, e).mean(), rel=1e-10)
    a[2, 36, 5] = -np.inf
    assert compare(a, e, "kl", max=1).metrics["kl"] == np.inf


@pytest.mark.parametrize("name", ["float32", "int8", "bool"])
@pytest.mark.parametrize("k", [1, 3])
def test_ranking_of_wide_rows_with_ties(name, k):
    random = np.random.default_rng(0)
    levels = 2 if name == "bool" else random.integers(2, 60, (400, 1))
    e = random.integers(0, levels, (400, 70))
    a = np.where(random.random(e.shape) < 0.02, random.integers(0, levels, e.shape), e)
    a[::9] = 0
    a, e = a.astype(name), e.astype(name)
    if name == "float32":
        a[a == 0] = -np.inf
    is_top = e >= np.sort(e)[:, [-k]]
    must_lead = is_top[:, :, None] & (e[:, :, None] > e[:, None, :])
    kept = (~must_lead | (a[:, :, None] > a[:, None, :])).all(axis=(1, 2))
    assert 0 < kept.sum() < len(kept)
    assert compare(a, e, "ranking", k=k).metrics["correct"] == kept.sum()


def test_perplexity_and_accuracy_across_chunks():
    a, e = logits(SHAPES[0], 1)
    labels = e.argmax(-1)
    loss = -np.take_along_axis(log_softmax(rows_of(a)[0], 1), labels.reshape(-1, 1), 1).mean()
    assert compare(a, None, "perplexity", labels=labels, max=1e9).metrics["value"] == pytest.approx(
        np.exp(loss), rel=1e-10
    )
    assert compare(a, None, "accuracy", labels=labels, min=0.01).metrics["value"] == (a.argmax(-1) == labels).mean()
