"""These tests run real pytest sessions, with the plugin as it is installed."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

import orchestrator

from project import echoing, erring, failing, is_alive, passing
from sweeping import PLAIN, sweep

CODE = """
import ctypes, os, time
print(os.getpid(), file=open("imports", "a"), flush=True)
def same(x): return x
def crashes(x): ctypes.string_at(0)
def slow(x, name=""):
    start = time.monotonic()
    time.sleep(0.2)
    print(name, start, time.monotonic(), file=open("calls", "a"), flush=True)
    return x
"""
# Rewriting other plugins' asserts is half of a start, and the search for unraisable exceptions collects all garbage.
QUICKLY = "-p", "no:hypothesispytest", "-p", "no:unraisableexception", "--assert=plain"


def run_pytest(project, *words, folder="."):
    """Returns the process, and how each test ended."""
    junit = project / "junit.xml"
    junit.unlink(missing_ok=True)
    argv = [sys.executable, "-P", "-m", "pytest", *QUICKLY, f"--junitxml={junit}", *words]
    done = subprocess.run(argv, cwd=project / folder, capture_output=True, text=True, timeout=300)
    tests = list(ElementTree.parse(junit).iter("testcase")) if junit.exists() else []
    ends = {
        x.get("name"): next((end.get("type", end.tag).removeprefix("pytest.") for end in x), "passed") for x in tests
    }
    assert len(ends) == len(tests)
    return done, ends


def test_cases_are_tests(project, capsys):
    project.write("code.py", CODE)
    cases = [
        echoing("same", matrix={"n": [1, 2]}, description="${n}"),
        failing("differs", tags=["xfail", "two words"]),
        failing("also", matrix={"retries": [0]}),
        echoing("crashes"),
        passing("later", skip="why"),
        failing("known", xfail="why"),
        passing("mended", xfail="why"),
        passing("doubtful", actual={"y": [3, 4], "z": [1]}, compare={"mode": "exact", "output": "y"}),
    ]
    project.write("suite.yaml", cases)
    project.write("pytest.ini", "[pytest]\norchestrator_suites = suite.yaml\naddopts = --strict-markers")
    done, ends = run_pytest(project)
    passed, failed = ("same[n=1]", "same[n=2]", "doubtful"), ("differs", "also[retries=0]", "crashes", "mended")
    assert ends == dict.fromkeys(passed, "passed") | dict.fromkeys(failed, "failure") | {
        "later": "skip",
        "known": "xfail",
    }
    for words in (
        "1 of 2 values mismatch",
        "rerun: orchestrator run suite.yaml -k differs",
        "SIGSEGV",
        "[uncovered-output]",
    ):
        assert words in done.stdout
    assert "Traceback" not in done.stdout and "pytest_plugin" not in done.stdout
    workers = (project / "imports").read_text().split()
    assert len(workers) == 2  # One until the crash, and one to confirm it.
    assert not any(is_alive(int(pid)) for pid in workers)
    assert list(run_pytest(project, "--lf", "--maxfail=2")[1]) == ["differs", "also[retries=0]"]
    words = "-m", "two_words and tag_xfail", "--collect-only", "-q"
    pytest.main([*QUICKLY, *words])
    assert capsys.readouterr().out.startswith("suite.yaml::differs\n\n")


@pytest.mark.heavy
def test_several_suites_wherever_they_lie(project):
    project.write("outside.yaml", {"vars": {"y": 5}, "cases": [passing("outside", actual={"y": [3, "${y}"]})]})
    project.write("root/build/suite.yaml", [passing("unvisited"), passing("untyped", compare="exact", unchecked="z")])
    project.write("root/named.yaml", [passing("named", matrix={"retries": [0, 1]})])
    project.write("root/pytest.ini", "[pytest]\norchestrator_suites = named.yaml")
    suites = "--orchestrator-suite=../outside.yaml", "--orchestrator-suite=build"
    words = "named.yaml::named[retries=1]", *suites, "--orchestrator-var", "y=4", "-k", "not untyped"
    assert run_pytest(project, *words, folder="root")[1] == dict.fromkeys(
        ["named[retries=1]", "outside", "unvisited"], "passed"
    )


@pytest.mark.parametrize(
    ("case", "flag", "code", "words"),
    [
        (erring("a", xfail={"reason": "why", "when": "data"}), "-q", 5, "no case was judged"),
        (passing("a", colour=1), "-q", 2, "suite.yaml:"),
        (passing("a"), "--orchestrator-var=x=1", 4, "no suite declares it"),
        (failing("a", xfail="why"), "--runxfail", 1, "mismatch"),
        (passing("a", actual={"y": [3, 4], "z": [1]}), "--orchestrator-strict", 1, "uncovered-output"),
        (passing("a", compare={"mode": "tolerance", "atol": 9}), "-q", 1, "zeros-pass"),
    ],
)
def test_no_wrong_green(project, capsys, case, flag, code, words):
    project.write("suite.yaml", [case])
    ended = pytest.main([*QUICKLY, "--orchestrator-suite=suite.yaml", flag])
    printed = "".join(capsys.readouterr())
    assert (ended, words in printed) == (code, True), printed


@pytest.mark.grid
@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["--orchestrator-suite=idle.yaml"], 5),
        (["--orchestrator-suite=idle.yaml", "-n", "2"], 5),
        (["--orchestrator-suite=idle.yaml", "--collect-only"], 0),
        (["--orchestrator-suite=mixed.yaml", "-k", "test_mine"], 5),
        (["--orchestrator-suite=mixed.yaml", "-n", "2"], 0),
        (["-k", "test_mine"], 0),
    ],
)
def test_other_tests_do_not_vouch_for_a_suite_that_judged_nothing(project, words, code):
    project.write("idle.yaml", [passing("idle", skip="why")])
    project.write("mixed.yaml", [passing("judged"), passing("later", skip="why")])
    project.write("pytest.ini", "[pytest]\norchestrator_suites = mixed.yaml")
    project.write("test_mine.py", "def test_mine(): pass")
    done, _ = run_pytest(project, *words)
    assert (done.returncode, "no case was judged" in done.stdout) == (code, code == 5), done.stdout


@pytest.mark.heavy
def test_arguments_narrow_down_the_ini_key(project):
    project.write("suites/a.yaml", [passing("a")])
    project.write("tests/test_mine.py", "def test_mine(): pass")
    project.write("pytest.ini", "[pytest]\norchestrator_suites = suites/a.yaml\ntestpaths = tests")
    assert set(run_pytest(project, "-n", "1")[1]) == {"a", "test_mine"}
    assert set(run_pytest(project, "--ignore=suites")[1]) == {"test_mine"}
    assert set(run_pytest(project, folder="suites")[1]) == {"a"}
    done, ends = run_pytest(project, "tests", "--orchestrator-strict")
    assert set(ends) == {"test_mine"} and "has no effect" in done.stdout


@pytest.mark.heavy
def test_an_interrupted_case_leaves_no_answer_for_the_next(project):
    project.write(
        "code.py", "import os, signal, time\ndef f(x):\n os.kill(int(os.environ['PID']), 10); time.sleep(1); return x"
    )
    project.write(
        "conftest.py",
        """
        import os, signal, pytest
        os.environ["PID"] = str(os.getpid())
        signal.signal(10, lambda *_: pytest.fail("too slow"))
        """,
    )
    project.write("suite.yaml", [echoing("f"), failing("next")])
    assert run_pytest(project, "--orchestrator-suite=suite.yaml")[1] == {"f": "failure", "next": "failure"}


@pytest.mark.heavy
def test_under_xdist_a_benchmark_and_a_device_run_alone(project):
    project.write("code.py", CODE)
    project.write(
        "test_mine.py",
        """
        import pytest, runpy
        @pytest.mark.parametrize("i", range(24))
        def test_mine(i): runpy.run_path("code.py")["slow"](0, "mine")
        """,
    )
    timed = echoing("slow", "timed", options={"args": {"name": "timed"}}, benchmark={"warmup": 0, "iterations": 5})
    others = [echoing("slow", f"case-{i}", options={"args": {"name": "case"}}) for i in range(8)]
    project.write("suite.yaml", {"devices": {"cpu": {"slots": 1}}, "cases": [*others[:4], timed, *others[4:]]})
    done, ends = run_pytest(project, "--orchestrator-suite=suite.yaml", "-n", "3", "--maxschedchunk", "1")
    assert list(ends.values()) == ["passed"] * 33 and "1 benchmark ran alone" in done.stdout
    calls = sorted(
        (float(x[1]), float(x[2]), x[0]) for x in map(str.split, (project / "calls").read_text().splitlines())
    )
    together = {(a[2], b[2]) for i, a in enumerate(calls) for b in calls[i + 1 :] if b[0] < a[1]}
    assert ("mine", "mine") in together and together <= {("mine", "mine"), ("mine", "case"), ("case", "mine")}


def test_unused_it_loads_nothing(project):
    project.write("suite.yaml", [failing("a")])
    project.write(
        "test_mine.py",
        """
        import sys
        def test_mine():
            assert [x for x in sys.modules if x.startswith("orchestrator.")] == ["orchestrator.pytest_plugin"]
        """,
    )
    assert run_pytest(project)[1] == {"test_mine": "passed"}


def test_a_failed_assert_says_why(project, caplog):
    project.write("suite.yaml", [passing("a"), failing("b"), failing("c")])
    with pytest.raises(AssertionError, match=r"<Failed: 2 failed, 1 passed. b: .* 1 of 2 values mismatch"):
        assert orchestrator.run("suite.yaml")
    assert "rerun: orchestrator run suite.yaml -k c" in caplog.text
    with pytest.raises(AssertionError, match="<exact failed: 1 of 1 value"):
        assert orchestrator.compare([1], [2], "exact")


def test_the_figures_of_a_pass_do_not_steer_the_terminal(project, capsys):
    outputs = {"y\x1b]0;title\x07": [1.0]}
    project.write("suite.yaml", [passing("a", actual=outputs, expected=outputs)])
    code = pytest.main([*QUICKLY, "--orchestrator-suite=suite.yaml", "-rP", "--color=no"])
    printed = capsys.readouterr().out
    assert (code, "y\\x1b]0;title" in printed, "\x1b" in printed) == (0, True, False)


def test_a_sweep_is_one_test_that_names_its_smallest_trial(project):
    project.write("plain.py", PLAIN)
    project.write(
        "ours.py", "import os\ndef right(x): return x + x\ndef aborts(x): return os.abort() if len(x) > 3 else x + x"
    )
    project.write("suite.yaml", [sweep("aborts"), sweep("right")])
    done, ends = run_pytest(project, "--orchestrator-suite=suite.yaml")
    assert ends == {"aborts": "failure", "right": "passed"} and "the smallest has n = 4" in done.stdout
