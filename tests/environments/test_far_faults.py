"""A fault at a far end costs one case, and leaves nothing behind at either end."""

import signal
import sys

import psutil
import pytest

from orchestrator.common.errors import CaseError
from orchestrator.environments.link import Link, plan_launch
from orchestrator.plan.side_keys import EnvironmentSpec

from far_ends import through
from project import echoing, eventually, is_alive, passing

CODE = """
import ctypes, os, subprocess, sys, time

def works(x): return x
def segfaults(x): ctypes.string_at(0)
def exits(x): os._exit(0)
def quits(x): sys.exit(0)
def returns_nan(x): return x * float("nan")
def cuts_the_line(x): os.kill(int(open(os.environ["PIDS"] + "/ssh").read()), 9); hangs(x)
def floods_memory(x): kept = b"x" * 2**29; time.sleep(60)

def hangs(x):
    daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open(os.environ["PIDS"] + "/far", "a") as file:
        print(os.getpid(), os.getppid(), daemon.pid, file=file)
    while True: ctypes.PyDLL(None).sleep(600)  # It holds the GIL.
"""


def far_end(project, ssh):
    project.write("code.py", CODE)
    return through(["sh", "-c", 'echo $$ > ssh; exec "$@"', "-", *ssh], variables={"PIDS": str(project.root)})


def far_pids(project):
    return [int(pid) for pid in (project / "far").read_text().split()] if (project / "far").exists() else []


def assert_nothing_is_left(project, board):
    assert far_pids(project)
    eventually(lambda: not any(map(is_alive, far_pids(project))) and not any((board / "tmp").iterdir()), 15)


@pytest.mark.heavy
def test_each_fault_costs_one_case(project, ssh, board):
    ends = {"segfaults": "crash", "exits": "crash", "quits": "run", "returns_nan": "failed", "cuts_the_line": "crash"}
    ends |= {"hangs": "timeout", "floods_memory": "memory", "works": "passed"}
    limits = {"hangs": {"timeout": 1}, "floods_memory": {"memory": "400MiB"}}
    cases = [echoing(name, **limits.get(name, {})) for name in ends]
    run = project.run({"defaults": {"environment": far_end(project, ssh)}, "cases": cases}, "-j", 1)
    assert run.ends == ends, run.stderr
    assert "SIGSEGV while running the model" in run["segfaults"]["message"]
    assert f"in segfaults, {project / 'code.py'}:" in run["segfaults"]["message"]
    assert "in hangs" in run["hangs"]["message"] and "was cut" in run["cuts_the_line"]["message"]
    assert_nothing_is_left(project, board)


@pytest.mark.heavy
@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.heavy)])
def test_a_stopped_run_leaves_no_process(project, ssh, board, number):
    with project.running([echoing("hangs", environment=far_end(project, ssh))]) as process:
        eventually(lambda: far_pids(project))
        near = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        assert process.wait(60) == (130 if number == signal.SIGINT else -number)
    assert_nothing_is_left(project, board)
    eventually(lambda: not any(is_alive(each.pid) for each in near))


@pytest.mark.heavy
def test_a_connection_that_dies_without_a_word_leaves_no_process(project, ssh, board):
    with project.running([echoing("hangs", environment=far_end(project, ssh), timeout=3)]) as process:
        eventually(lambda: far_pids(project))
        session = next(each for each in psutil.Process(far_pids(project)[0]).parents() if "sshd" in each.name())
        session.suspend()
        try:
            assert project.finished(process).ends == {"hangs": "timeout"}
            assert_nothing_is_left(project, board)
        finally:
            session.kill()


@pytest.mark.heavy
def test_what_cant_be_started_says_why_in_its_own_words(project, ssh):
    project.write("code.py", CODE)
    project.write("once.sh", '[ -e used ] && { echo "host is down" >&2; exit 255; }\ntouch used; exec "$@"')
    project.write("bare", f'#!/bin/sh\nexec {sys.executable} -S "$@"').chmod(0o755)
    said = {
        "Permission denied": through([*ssh[:-1], "-lnobody", ssh[-1]]),
        "leave out its -t": through([*ssh[:-1], "-tt", ssh[-1]]),
        "its bin/python": {"python": sys.prefix},
        'needs "{command}"': {"launch": ssh},
        "absent/python: No such file": {"python": "./absent/python"},
        "numpy": {"python": "./bare"},
        "exited with code 0": {"launch": ["true"]},
        "onnxruntime==0.0.77": {"packages": ["onnxruntime==0.0.77"]},
    }
    cases = [echoing("works", str(i), environment=each) for i, each in enumerate(said.values())]
    once = {"launch": ["sh", "once.sh"], "python": sys.executable}
    cases += [echoing("segfaults", environment=once, if_unavailable="skip")]
    cases += [echoing("works", "hangs", environment={"launch": ["sh", "-c", "sleep 600"]}), passing("after")]
    run = project.run(cases, "--setup-timeout", 4)
    absent = "Permission denied", "absent/python: No such file", "onnxruntime==0.0.77"
    wanted = {str(i): "unavailable" if words in absent else "load" for i, words in enumerate(said)}
    assert run.ends == wanted | {"segfaults": "crash", "hangs": "timeout", "after": "passed"}, run.stderr
    for i, words in enumerate(said):
        assert words in run[str(i)]["message"]


def test_a_far_end_that_went_between_two_cases_is_started_again(project):
    code = """
        import os, time
        def notes(x): open("pid", "w").write(str(os.getpid())); return x
        def kills(x): os.kill(int(open("pid").read()), 9); time.sleep(0.2); return x
    """
    project.write("code.py", code)
    merging = {"launch": ["sh", "-c", 'exec "$@" 2>&1', "-"], "python": sys.executable}
    cases = [echoing("notes", environment={}), echoing("kills"), echoing("notes", "again", environment={})]
    project.write("loud.py", "def talks(x):\n    print('through the stream', end='')\n    return x")
    run = project.run([*cases, echoing("talks", model="loud.py:talks", environment=merging)], "-j", 1, "--strict")
    assert run.code == 0, run.stderr
    assert run.log("talks") == "through the stream"
    assert not is_alive(int((project / "pid").read_text()))


def test_a_launcher_whose_child_left_its_group_is_given_up_on(tmp_path):
    spec = EnvironmentSpec(launch=["sh", "-c", "timeout 3600 sleep 3600; true"])
    with pytest.raises(CaseError, match="gave no answer in 1 s"):
        Link(plan_launch(spec, None, str(tmp_path)), 1, print)
