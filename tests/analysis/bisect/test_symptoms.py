"""What makes a point bad, searched over the values of a variable."""

import pytest

from bisecting import bisect, name_first_bad
from project import echoing


def search(project, versions, *words, **keys):
    for number, version in enumerate(versions):
        project.write(f"v{number}.py", f"import os, time\n{version}")
    project.write("suite.yaml", {"vars": {"v": "v0"}, "cases": [echoing("f", model="${v}.py:f", **keys)]})
    return bisect(project, "--over", "v=" + ", ".join(f"v{number}" for number in range(len(versions))), *words)


def test_only_the_same_checks_make_a_value_bad(project):
    gains = [(1, 1), (1, 1), (1, 2), (1, 2), (1, 1), (2, 1), (2, 1)]
    versions = [f"def f(x): return dict(y=x * {y}, z=x * {z})" for y, z in gains]
    run = search(project, versions, expected={"y": [3.0, 4.0], "z": [3.0, 4.0]})
    found = run.load("bisect.json")
    assert (found["last_good"], name_first_bad(run), found["skipped"]) == ("v4", "v5", [])
    assert "orchestrator run suite.yaml -k f --var v=v5" in run.stdout


@pytest.mark.heavy
def test_a_flaky_case_names_nothing(project):
    once = "def f(x): return x if os.path.exists('tried') else open('tried', 'w') and -x"
    run = search(project, ["def f(x): return x", once, "def f(x): return -x"])
    assert run.code == 3 and "flaky" in run.stderr and not (project / "out/bisect.json").exists()


@pytest.mark.heavy
def test_a_figure_that_no_check_fails_on_can_be_sought(project):
    versions = [f"def f(x): return x + {error}" for error in (0.01, 0.02, 0.01, 0.4, 0.5)]
    loose = {"compare": {"mode": "tolerance", "atol": 1}}
    assert "--figure" in search(project, versions, **loose).stderr
    assert name_first_bad(search(project, versions, "--figure", "tolerance on y: max_abs_error", **loose)) == "v3"
    run = search(project, versions, "--figure", "max_abs_error", **loose)
    assert run.code == 2 and "tolerance on y: max_abs_error" in run.stderr


def sleeping(*milliseconds):
    return [f"def f(x): return time.sleep({each / 1000}) or x" for each in milliseconds]


@pytest.mark.heavy
def test_a_slowdown_is_judged_in_pairs_with_the_good_end(project):
    run = search(project, sleeping(10, 10, 10, 80, 80, 80), benchmark={"iterations": 5, "max_latency_ms": 60})
    assert name_first_bad(run) == "v3"
    assert all("pairs" in step["why"] for step in run.load("bisect.json")["steps"])
    assert (
        name_first_bad(search(project, sleeping(10, 60, 60), "--figure", "throughput", benchmark={"iterations": 5}))
        == "v1"
    )
    run = search(project, sleeping(30, 30), benchmark={"iterations": 5, "max_latency_ms": 10})
    assert run.code == 2 and "isn't clearly slower" in run.stderr


@pytest.mark.parametrize("over", ["v", "v=v0", "v=v0,,v1", "v=v0,v1,v0", "=a,b"])
def test_values_that_are_no_line_are_refused(project, over):
    project.write("suite.yaml", {"vars": {"v": "v0"}, "cases": [echoing("f", model="${v}.py:f")]})
    run = bisect(project, "--over", over)
    assert run.code == 2 and "--over" in run.stderr
