"""A pass is judged again on worthless outputs."""

import numpy as np
import pytest

import orchestrator
from orchestrator.checks.base import COMPARATORS, Comparator

from project import passing

CODE = """
    import numpy as np, orchestrator
    def same(x): return x
    def faint(x): return x * 1e-3 + 1
    def zeros(x): return 0 * x
    def ones(x): return 0 * x + 1
    def empty(x): return x[:0]
    def silent(x): return [""] * len(x)
    def overflows(x): return x * np.inf
    def total(x): return x.sum()
    def with_count(x): return {"y": x, "count": np.zeros(len(x), int), "anchors": 0 * x + 7, "none": x[:, :0]}
    def with_faint(x): return {"y": x, "z": faint(x)}
    def with_overflow(x): return {"y": x, "z": overflows(x)}
    def masked(x): return np.where([False, True], -np.inf, x)
    def faint_by_column(x): return faint(x).T
    def one_class(x): return x * [0, 1] + [99, 0]
    class Near(orchestrator.Comparator):
        class Options(orchestrator.Options):
            limit: float
        worst = 0
        def update(self, batch): self.worst = max(self.worst, np.abs(batch.actual - batch.expected).max())
        def verdict(self): return orchestrator.Verdict(self.worst <= self.options.limit)
    class Divides(Near):
        def update(self, batch): self.worst = abs(1 - float(batch.expected.sum()) / float(batch.actual.sum()))
    class Hits(orchestrator.Metric):
        def measure(self, answer, label): return answer == label, 1
        def formula(self, hits, count): return hits / count
"""
ROWS = [[1.0, 5], [7, 2], [3, 9], [8, 4], [2, 6], [9, 1]]
LOOSE, CLOSE = {"mode": "tolerance", "atol": 99}, {"mode": "tolerance", "atol": 0.1}


def twice(function, rows=ROWS, batch=2, **keys):
    dataset = {"format": "arrays", "inputs": {"x": rows}, "batch": batch}
    return {"model": f"code.py:{function}", "reference": {}, "dataset": dataset, **keys}


def scored(answers, labels, **check):
    return {"actual": {"y": answers}, "expected": {"y": answers}, "labels": labels, "compare": check}


# Each is how it ends, the codes of its doubts and warnings, and its keys.
CASES = {
    "loose": ("failed", "zeros-pass", twice("same", compare=LOOSE)),
    "loose beside exact": ("passed", "", twice("same", compare=[LOOSE, "exact"])),
    "loose beside a range": (
        "passed",
        "",
        twice("same", batch=6, rows=ROWS[:3], compare=[LOOSE, {"mode": "range", "min": 1}]),
    ),
    "loose beside a wide range": ("failed", "zeros-pass", twice("same", compare=[LOOSE, "range"])),
    "loose beside a mask's infinity": ("failed", "zeros-pass", twice("masked", compare=LOOSE)),
    "close beside a mask's infinity": ("passed", "", twice("masked", compare=CLOSE)),
    "hardly varies, by column": ("failed", "constant-pass", twice("faint_by_column", batch=3, compare=CLOSE)),
    "one number for all": ("failed", "zeros-pass", scored([40.0] * 4, [49, 50, 51, 50], mode="mae", max_relative=1.01)),
    "one text for all": ("failed", "zeros-pass", scored(["a b"] * 4, ["a c", "a d"] * 2, mode="wer", max_drop=0.01)),
    "only a range": ("passed", "", twice("ones", compare="range", reference=None)),
    "own mode": ("passed", "", twice("same", compare={"mode": "code.py:Near", "limit": 0.1})),
    "own loose mode": ("failed", "zeros-pass", twice("same", compare={"mode": "code.py:Near", "limit": 99})),
    "own mode raises on zeros": ("passed", "", twice("same", compare={"mode": "code.py:Divides", "limit": 0.01})),
    "both give zeros": ("failed", "zeros-pass", twice("zeros")),
    "both give no text": ("failed", "zeros-pass", twice("silent")),
    "zeros are stated": ("passed", "", twice("zeros", reference=None, expected={"y": {"fill": 0}})),
    "both give a constant": ("failed", "constant-pass", twice("ones")),
    "a constant is stated": ("passed", "", twice("ones", reference=None, expected={"y": {"fill": 1}})),
    "hardly varies": ("failed", "constant-pass", twice("faint", compare=CLOSE)),
    "hardly varies, one at a time": ("failed", "constant-pass", twice("faint", batch=1, compare=CLOSE)),
    "hardly varies, own mode": (
        "failed",
        "constant-pass",
        twice("faint", compare={"mode": "code.py:Near", "limit": 0.1}),
    ),
    "three samples": ("passed", "", twice("faint", ROWS[:3], compare=CLOSE)),
    "three samples twice": ("passed", "", twice("faint", 2 * ROWS[:3], compare=CLOSE)),
    "one total of all samples": ("passed", "", twice("total", batch=6)),
    "one class": ("failed", "constant-pass", twice("one_class", compare="top_k")),
    "one class, labelled": ("passed", "", twice("one_class", labels=[0] * 6, compare="top_k")),
    "one class under a metric": (
        "passed",
        "constant-pass",
        twice("one_class", compare={"mode": "accuracy", "min": 1, "axis": -1}),
    ),
    "a share of 0": ("passed", "zeros-pass", twice("same", compare={"mode": "ranking", "min_accuracy": 0})),
    "constants beside an answer": ("passed", "", twice("with_count")),
    "a faint output beside an answer": ("failed", "constant-pass", twice("with_faint", compare=CLOSE)),
    "both are empty": ("failed", "empty-output", twice("empty")),
    "both overflow": ("failed", "empty-output", twice("overflows")),
    "both overflow beside an answer": ("failed", "empty-output", twice("with_overflow")),
    "both overflow under kl": ("failed", "empty-output", twice("overflows", compare={"mode": "kl", "max": 1e-6})),
    "infinity is stated": ("passed", "", passing("", actual={"y": [np.inf]}, expected={"y": [np.inf]})),
    "a low limit": ("passed", "zeros-pass", scored([1, 0], [1, 0], mode="accuracy", min=0)),
    "a wide drop": ("passed", "zeros-pass", scored([1, 0], [1, 0], mode="accuracy", max_drop=1)),
    "a wrong reference": ("failed", "zeros-pass", scored(["a", "b"], ["c", "d"], mode="wer", max_drop=0.01)),
    "a constant reference": ("failed", "zeros-pass", scored([1] * 4, [0, 1] * 2, mode="f1", min_relative=0.99)),
    "a guessing reference": (
        "failed",
        "zeros-pass",
        scored(10 * [[1.0, 0], [0, 1.0]], [0, 0, 1, 1] * 5, mode="top_k", max_drop=0),
    ),
    "own metric, wrong reference": ("failed", "zeros-pass", scored([1, 2], [2, 1], mode="code.py:Hits", max_drop=0)),
    "own metric, right reference": ("passed", "", scored([1, 2], [1, 2], mode="code.py:Hits", max_drop=0)),
}


@pytest.fixture(scope="module")
def run(module_project):
    module_project.write("code.py", CODE)
    return module_project.run([keys | {"name": name} for name, (_, _, keys) in CASES.items()])


@pytest.mark.parametrize("name", CASES)
def test_how_it_ends(run, name):
    codes = " ".join(warning.rpartition("[")[2][:-1] for warning in run[name]["warnings"])
    assert (run.ends[name], codes) == CASES[name][:2], run[name]["message"]


LIMITS = {
    "tolerance": [{"atol": x, "max_mismatch": share} for x in (0.1, 1, 9) for share in (0, 0.5)],
    "relative": [{"max_error": x} for x in (0.1, 1)],
    "dual_threshold": [{"threshold": x, "cap": 2} for x in (0.1, 9)],
    "ulp": [{"max_ulp": x} for x in (1, 2**63)],
    "cosine": [{"min": x, "per": per} for x in (-0.1, 0.1) for per in ("row", "tensor")],
    "snr": [{"min_db": x} for x in (-1, 1)],
    "psnr": [{"min_db": 10, "peak": x} for x in (1, 3, 9)],
    "kl": [{gate: x} for x in (0.1, 0.5, 2) for gate in ("max", "max_mean")],
    "top_k": [{"min_accuracy": x, "ties": ties} for x in (0.1, 0.9) for ties in ("miss", "first")],
    "ranking": [{"min_accuracy": x} for x in (0, 0.5)],
    "exact": [{}],
}


def test_a_mode_that_judges_zeros_on_its_way_agrees_with_a_real_try():
    modes = {name: COMPARATORS[name] for name in COMPARATORS.names() if name != "rounding"}  # It needs a reference.
    assert {name for name, mode in modes.items() if issubclass(mode, Comparator) and mode.judges_zeros} == set(LIMITS)
    for seed in range(5):
        values = np.random.default_rng(seed).normal(size=(6, 3))
        for mode, options in ((mode, options) for mode, limits in LIMITS.items() for options in limits):
            tried = orchestrator.compare(0 * values, values, mode, allow_warnings="zeros-pass", **options)
            warnings = orchestrator.compare(values, values, mode, **options).warnings
            assert bool(warnings) == tried.passed, (seed, mode, options)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("mode", "classes", "options"),
    [
        ("top_k", 10, {"k": 5}),
        ("top_k", 2, {}),
        ("accuracy", 3, {}),
        ("auc", 2, {}),
        ("pearson", 0, {}),
        ("spearman", 0, {}),
    ],
)
def test_a_reference_that_guesses_is_worthless_however_lucky_and_a_weak_one_is_not(mode, classes, options):
    for seed in range(10):
        random = np.random.default_rng(seed)
        labels = random.integers(classes, size=300) if classes else random.normal(size=300)
        truth = np.eye(classes)[labels] if classes else labels
        guesses = random.normal(size=truth.shape)
        ends = [
            orchestrator.compare(x, x, mode, labels=labels, max_drop=0.01, **options)
            for x in (guesses, guesses + truth)
        ]
        assert [end.passed for end in ends] == [False, True], seed
