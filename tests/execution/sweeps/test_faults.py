"""Trials that end their worker, hang, or wouldn't fit into memory."""

import sys

import pytest

from sweeping import PRODUCT, TABLE, rerun, run_kernels, smallest, sweep

CODE = """
    import ctypes, os, pathlib, time
    import numpy as np
    def right(x): return x + x
    def crashes(x): return ctypes.string_at(0) if x.shape[-1] > 37 else x + x
    def wrong_then_crashes(x): return os.abort() if len(x) == 64 else x * 3
    def crashes_on_strides(x): return x + x if x.flags.c_contiguous else os.abort()
    def crashes_late(x, calls=[]):
        calls.append(1)
        return os.abort() if len(calls) == 150 else x + x
    def hangs(x): return time.sleep(999) if len(x) > 5 else x + x
    def slow(x): return time.sleep(0.05) or x + x
    def slow_and_wrong(x): return time.sleep(0.03) or x * (2 + (len(x) > 2))
    def spy(a, b):
        with pathlib.Path(__file__).with_name("seen.txt").open("a") as seen: print(len(a), file=seen)
        return a @ b
"""


def test_a_crash_is_shrunk_and_the_next_case_runs(project):
    run = run_kernels(project, CODE, [sweep("crashes", over=TABLE), sweep("right")], "-j", 1)
    assert run.ends == {"crashes": "crash", "right": "passed"}
    assert smallest(run, "crashes")["sizes"] == {"rows": 1, "columns": 38}
    assert all(words in run["crashes"]["message"] for words in ("SIGSEGV", "in crashes,", "`columns` is over 37"))
    assert rerun(project, run, "crashes").ends == {"crashes": "crash"}
    project.write("ours.py", "def crashes(x): return x + x\ndef right(x): return x + x")
    assert rerun(project, run, "crashes").code == 0
    assert project.cli("run", "suite.yaml", out="out").code == 0 and not (project / "out/cases").exists()


def test_a_crash_outranks_wrong_values_and_one_that_earlier_trials_caused_says_so(project):
    cases = [sweep("wrong_then_crashes", case={"xfail": "values"}), sweep("crashes_late", sizes={"n": [1, 3]})]
    run = run_kernels(project, CODE, cases)
    assert run.ends == {"wrong_then_crashes": "crash", "crashes_late": "crash"} and run.code == 3
    assert smallest(run, "wrong_then_crashes")["sizes"] == {"n": 64}
    assert "failed in another way" in run["wrong_then_crashes"]["message"]
    assert "by itself that trial passes" in run["crashes_late"]["message"]


@pytest.mark.heavy
def test_a_hang_is_shrunk_and_a_slow_sweep_is_no_hang(project):
    cases = [sweep(name, case={"timeout": 3}) for name in ("hangs", "slow", "slow_and_wrong")]
    run = run_kernels(project, CODE, cases)
    assert run.ends == {"hangs": "timeout", "slow": "timeout", "slow_and_wrong": "failed"}
    assert [smallest(run, name)["sizes"] for name in ("hangs", "slow_and_wrong")] == [{"n": 6}, {"n": 3}]
    assert "of 200 trials ran in 3 s; raise `timeout`" in run["slow"]["message"] and "sweep" not in run["slow"]
    assert rerun(project, run, "hangs").ends == {"hangs": "timeout"}


@pytest.mark.heavy
def test_layouts_and_crashes_at_a_far_end(project):
    far = {"environment": {"launch": ["env"], "python": sys.executable}}
    cases = [sweep(name, case=far, trials=40) for name in ("right", "crashes_on_strides")]
    run = run_kernels(project, CODE, cases)
    assert run.ends == {"right": "passed", "crashes_on_strides": "crash"}
    least = smallest(run, "crashes_on_strides")
    assert least["sizes"] == {"n": 2} and least["layouts"]["x"] in ("strided", "reversed")
    assert rerun(project, run, "crashes_on_strides").ends == {"crashes_on_strides": "crash"}


def test_a_trial_that_is_too_large_for_memory_is_not_attempted(project):
    outer = PRODUCT[0], {"m": [1, 10**6], "k": [1, 2], "n": [1, 10**6]}
    capped = sweep("right", sizes={"n": [1, 10**8]}, case={"memory": "1GiB"})
    run = run_kernels(project, CODE, [sweep("spy", "matmul", outer, sizes=outer[1] | {"n": [1, 10**5]}), capped])
    assert run.ends == {"spy": "memory", "right": "memory"}
    assert "m = 1,000,000, k = 2, n = 100,000 is not attempted" in run["spy"]["message"]
    assert "(its inputs alone), and `memory` is 1,024 MiB" in run["right"]["message"]
    assert max(map(int, (project / "seen.txt").read_text().split())) == 10**3
