"""What sweeps of right and wrong kernels come to. One run serves all these tests."""

import numpy as np
import pytest

from project import Project
from sweeping import PRODUCT, TABLE, rerun, run_kernels, smallest, sweep

CODE = """
    import itertools, sys
    import numpy as np
    from numpy.lib.stride_tricks import as_strided

    def longer(x, extra=1): return as_strided(x, (len(x) + extra,), x.strides)
    def right(x): return x + x
    def tail(x): return x * (2 + (x.shape[-1] > 16 and x.shape[-1] % 8 != 0))
    def one_size(x): return x * (2 + (len(x) == 65))
    def oblong(a, b): return a @ b * (1 + (len(a) > b.shape[1]))
    def second_strides(a, b): return a @ b.ravel("K").reshape(b.shape)
    def unaligned(x): return x * (2 + bool(x.ctypes.data % 16))
    def once(x, calls=itertools.count()): return x * (2 + (next(calls) == 150))
    def nan_when_long(x): return x * (np.nan if len(x) > 50 else 3)
    def renames(x): return {"y": x * 2, "z": x} if len(x) < 90 or len(x) == 100 else {"y": x * 2, "other": x}
    def two(x): return {"y": x * 2, "z": x}
    def more(x, factor=3): return {"y": x * 2, "z": x} | ({"w": x * factor} if len(x) > 1 else {})
    def more_and_wrong(x): return more(x, 3 + (len(x) == 65))
    def widens(x): return (x * 2).astype("f8" if len(x) == 31 else x.dtype)

    def peak_reads_past(x): return np.fmax.reduce(longer(x))
    def sum_reads_before(x): return longer(x[::-1])[::-1].sum()
    def scales_past(x):
        with np.errstate(all="ignore"): longer(x)[-1:] *= 2
        return x + x
    def copies_past(a, b):
        longer(a)[-1] = longer(b)[-1]
        return a + b
    def fills_gaps(x):
        if x.strides[0] == 2 * x.itemsize and len(x) > 1: as_strided(x, (2,), (x.itemsize,))[1] = 0
        return x + x
    def overruns_its_output(x):
        y = np.empty(len(x), x.dtype)
        longer(y, -len(x) % 4)[:] = np.pad(x * 2, (0, -len(x) % 4))
        return y
    def in_place(x):
        x *= 2
        return x
    def sum_in_place(x): return in_place(x).sum()
    def spoils_in_place(x):
        y = x * 2
        x[...] = 7
        return y
    def late_in_place(x): return in_place(x) if len(x) == 65 else x * 2
    def writes_only_false(x):
        y = np.empty(len(x), bool)
        y[x <= 0] = False
        return y
    def positive(x): return x > 0

    def grows(x):
        y = np.empty(1, x.dtype)
        y.resize(x.shape, refcheck=False)
        return np.add(x, x, out=y)
    def stale(x, last={}):
        if last.get("shape") != x.shape: last.update(shape=x.shape, y=x * 2)
        return last["y"]
    def square(a, b): return a @ b * (1 + (len(a) == b.shape[1] == len(b) > 4))
    def whole_tiles(x): return x * (2 + (len(x) % 48 == 0))
    def peak_from_zero(x): return x.max(initial=0)
    def gradient(x): return (x > 0).astype(x.dtype)
    def gradient_at_zero(x): return (x >= 0).astype(x.dtype)
    def softplus(x): return np.logaddexp(x, 0).astype(x.dtype)
    def naive_softplus(x):
        with np.errstate(all="ignore"): return np.log1p(np.exp(x.astype("f4"))).astype(x.dtype)

    def raises(x):
        if len(x) > 40: raise ValueError("too long")
        return x + x
    def exits(x): return sys.exit(0) if len(x) > 9 else x + x
    def naive_exp(x):
        with np.errstate(all="ignore"): return np.exp(x) / np.exp(x).sum()
    def root(x):
        with np.errstate(all="ignore"): return np.sqrt(x)
    def nothing(x): return x * np.nan
    def nan_at_the_top(x): return x * (np.nan if len(x) > 90 else 2)
    def wrong_at_the_top(x): return x * (2 + (len(x) > 90))
    def nan_for_one(x): return x * (np.nan if len(x) == 1 else 2)
    def zeros(x): return x * 0
    def picky(x):
        if abs(x).max() > 50: raise OverflowError
        return x * 2
"""
PAIR = {"a": ["n"], "b": ["n"]}, {"n": [1, 40]}
ADDS_ONE = {"preprocess": "hooks.py:add_one"}
# A case → how it ends, its smallest sizes, and words in its message.
EXPECTED = [
    (sweep("right"), "passed", None, ""),
    (sweep("right", name="from-zero", sizes={"n": [0, 3]}), "passed", None, ""),
    (sweep("right", name="fixed", over=({"x": [3, 5]}, {})), "passed", None, ""),
    (sweep("right", name="half", dtype="float16"), "passed", None, ""),
    (sweep("right", name="complex", dtype="complex64"), "passed", None, ""),
    (sweep("right", name="hooked", case=ADDS_ONE), "passed", None, ""),
    (sweep("tail", over=TABLE), "failed", [1, 17], "every failing `columns` is over 16 and no multiple of 8"),
    (sweep("tail", name="tail-hooked", case=ADDS_ONE), "failed", [17], "over 16 and no multiple of 8"),
    (sweep("tail", name="tail-exact", case={"compare": "exact"}), "failed", [17], "exact on output"),
    (sweep("tail", name="tail-listed", sizes={"n": {"values": [64, 3, 99, 33]}}), "failed", [33], ""),
    (sweep("one_size", trials=1000), "failed", [65], "every failing `n` is 65"),
    (sweep("one_size", name="one-size-tolerance", case={"compare": "tolerance"}), "failed", [65], "atol"),
    (sweep("oblong", "matmul", PRODUCT), "failed", [2, 1, 1], "every failing `m` is above `n`"),
    (sweep("second_strides", "matmul", PRODUCT), "failed", [1, 2, 2], "trial has `b` in layout fortran"),
    (sweep("unaligned", layouts=["c", "offset"]), "failed", [1], "every failing trial has `x` in layout offset"),
    (sweep("once"), "failed", None, "failed 1 of 200 trials"),
    (sweep("nan_when_long", case={"xfail": "its values"}), "failed", [1], "only `when: nan` excuses that"),
    (sweep("renames", "ours.py:two"), "failed", [90], "expected output 'z' is missing"),
    (sweep("more_and_wrong", "ours.py:more"), "failed", [65], "rounding on w"),
    (sweep("widens"), "failed", [31], "dtype float64, expected float32"),
    (sweep("peak_reads_past", "peak", layouts="c"), "failed", [1], "rounding on output"),
    (sweep("sum_reads_before", "total", trials=1), "failed", [1], "read from outside an array's own elements"),
    (sweep("scales_past", trials=1), "failed", [1], "wrote outside this input: 1 element, from 1 past its last one"),
    (sweep("copies_past", "add", PAIR, trials=1), "failed", [1], "memory on a"),
    (sweep("fills_gaps", in_place="x"), "failed", [2], "from a gap between its elements"),
    (sweep("overruns_its_output"), "failed", [1], "outside an array of [1] that it got from `empty`: 3 elements"),
    (sweep("in_place"), "failed", [1], "list it under `in_place`"),
    (sweep("in_place", name="may-change", in_place="x"), "passed", None, ""),
    (sweep("in_place", "ours.py:in_place", name="both-change", in_place="x"), "passed", None, ""),
    (sweep("right", "ours.py:in_place", name="leaves-it", in_place="x"), "failed", None, "reference changes 'x'"),
    (sweep("spoils_in_place", "ours.py:in_place", in_place="x"), "failed", None, "[uncovered-output]"),
    (sweep("sum_in_place", "ours.py:sum_in_place", in_place="x"), "failed", None, "have both sides return it"),
    (sweep("right", "ours.py:late_in_place", name="late", in_place="x"), "failed", None, "reference changes 'x'"),
    (sweep("spoils_in_place", name="scratch", in_place="x"), "passed", None, ""),
    (sweep("writes_only_false", "ours.py:positive"), "failed", None, "mismatch"),
    (sweep("grows"), "passed", None, ""),
    (sweep("stale", sizes={"n": [1, 10**4]}), "failed", None, "by itself that trial passes"),
    (sweep("whole_tiles", sizes={"n": [1, 600]}), "failed", [48], "a multiple of 48"),
    (sweep("square", "matmul", PRODUCT), "failed", None, ""),
    (sweep("peak_from_zero", "peak", sizes={"n": [50, 100]}), "failed", [50], "with shifted values"),
    (sweep("gradient_at_zero", "ours.py:gradient"), "failed", [1], "with tiny values"),
    (sweep("naive_softplus", "ours.py:softplus", dtype="float16"), "failed", None, "with large values"),
    (sweep("raises"), "run", [41], "ValueError: too long"),
    (sweep("exits"), "run", [10], "every failing `n` is over 9"),
    (sweep("right", "ours.py:raises", name="reference-raises"), "run", [41], "running the reference"),
    (sweep("naive_exp", "ours.py:naive_exp"), "passed", None, ""),
    (sweep("picky", "ours.py:picky"), "passed", None, ""),
    (sweep("picky", name="picky-alone"), "run", [1], "with large or shifted values"),
    (sweep("root", "ours.py:root"), "failed", None, "[left-out]"),
    (sweep("wrong_at_the_top", "ours.py:nan_at_the_top"), "failed", None, "such as the one with n = 100"),
    (sweep("right", "ours.py:nan_for_one", name="no-answer-for-one"), "passed", None, ""),
    (sweep("right", "ours.py:nothing", name="none-judged"), "data", None, "can do none of the 200 trials"),
    (sweep("zeros", "ours.py:zeros"), "failed", None, "[zeros-pass]"),
    (sweep("right", name="loose", case={"compare": {"mode": "rounding", "factor": 1e9}}), "failed", None, "zeros-pass"),
    (sweep("right", name="empty", sizes={"n": [0, 0]}), "failed", None, "[empty-output]"),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("sweeps"))


@pytest.fixture(scope="module")
def run(project):
    project.write("hooks.py", "def add_one(inputs): return {'x': inputs['x'] + 1}")
    return run_kernels(project, CODE, [case for case, *_ in EXPECTED])


@pytest.mark.parametrize(("case", "end", "sizes", "words"), EXPECTED, ids=[case["name"] for case, *_ in EXPECTED])
def test_how_it_ends(run, case, end, sizes, words):
    result = run[case["name"]]
    assert run.ends[case["name"]] == end and words in result["message"], result["message"]
    if sizes:
        assert list(smallest(run, case["name"])["sizes"].values()) == sizes
    if end == "passed":
        assert not result["warnings"] and "smallest" not in result["sweep"]


def test_trials_that_the_reference_cant_do_are_counted_apart(run):
    for name in ("naive_exp", "picky"):
        counts = run[name]["sweep"]
        assert counts["left_out"] > 30 and counts["trials"] + counts["left_out"] == 200
        assert f"can't do {counts['left_out']} of 200 trials" in run[name]["notes"][0]


def test_only_the_smallest_exception_is_logged(run):
    assert run.log("raises").count("Traceback") == 1


@pytest.mark.grid("second_strides", "peak_reads_past")
@pytest.mark.parametrize("name", ["second_strides", "peak_reads_past", "tail-hooked", "in_place", "picky-alone"])
def test_a_reproducer_is_one_trial_that_fails_in_the_same_way(project, run, name):
    again = rerun(project, run, name)
    assert again.ends == {name: run.ends[name]}
    assert again[name]["message"].splitlines()[0] == run[name]["message"].splitlines()[0]
    assert (again[name]["sweep"]["trials"], smallest(again, name)) == (1, smallest(run, name))


def test_a_failure_that_needs_earlier_calls_has_the_whole_sweep_as_its_reproducer(project, run):
    assert "every failing" not in run["stale"]["message"]
    assert rerun(project, run, "stale")["stale"]["sweep"]["trials"] == 200
    assert "zeros-pass" not in (run.files("stale") / "repro/suite.yaml").read_text()


@pytest.mark.parametrize("command", ["locate", "audit"])
def test_an_analysis_is_red_on_a_failure_that_doesnt_come_again(tmp_path, command):
    run_kernels(project := Project(tmp_path), CODE, [sweep("once"), sweep("right")])
    found = project.cli(command, "suite.yaml", out="out")
    assert found.code == 3 and "passes when it is run again" in found.stdout + found.stderr


def test_the_smallest_trials_inputs_and_mismatches_are_stored(run):
    assert run["tail"]["files"] == ["output_error_report.csv", "repro/inputs.npz", "repro/suite.yaml"]
    assert np.load(run.files("tail") / "repro/inputs.npz")["x"].shape == (1, 17)
    assert f"smallest: orchestrator run out/{run['tail']['folder']}/repro/suite.yaml" in run.stderr
