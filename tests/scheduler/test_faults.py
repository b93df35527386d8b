import signal
import subprocess

import pytest

from needs import require_mounts
from project import COMMAND, echoing, eventually, failing, is_alive, passing

CODE = """
    import ctypes, os, pathlib, signal, subprocess, sys, time
    import numpy as np
    HERE = pathlib.Path(__file__).parent
    tainted = False

    def same(x): return x
    def bad_pointer(x): print("about to"); ctypes.memset(0, 0, 1)
    def quits(x): os._exit(0)
    def exits(x): sys.exit(0)
    def asks(x): return input()
    def shouts(x):
        sys.stdout.write("first\\n" + "x" * 30_000_000 + "\\nlast")
        return x
    def daemon():
        pid = subprocess.check_output("setsid sleep 300 >/dev/null 2>&1 & echo $!", shell=True, text=True)
        (HERE / "pids.new").write_text(f"{os.getpid()} {pid}")
        (HERE / "pids.new").rename(HERE / "pids")
    def litters(x): daemon(); return x
    def sticks(x):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        daemon()
        while True: ctypes.PyDLL(None).sleep(300)
    def spikes(x): np.ones(2**26); return x
    def child_hogs(x): subprocess.run([sys.executable, "-c", "import time; x = b'x' * 2**29; time.sleep(60)"])
    def taints(x):
        global tainted
        tainted = True
        return x
    def victim(x): return os.abort() if tainted else x
    def third_time(x):
        with (HERE / "tries").open("a+") as file:
            file.write("."); file.seek(0)
            return x + (file.read() != "...")
"""


@pytest.fixture(autouse=True)
def code(project):
    project.write("code.py", CODE)


def all_gone(project):
    return not any(is_alive(int(pid)) for pid in (project / "pids").read_text().split())


@pytest.mark.grid
@pytest.mark.parametrize("is_cold", [False, True], ids=["forked", "cold"])
def test_each_fault_costs_one_case_and_says_what_happened(project, is_cold):
    capped = [echoing(name, memory="400MiB") for name in ("spikes", "child_hogs")]
    simple = map(echoing, ("bad_pointer", "quits", "exits", "asks", "shouts", "same"))
    run = (project.cold() if is_cold else project).run([*simple, *capped, echoing("sticks", timeout=2)])
    assert list(run.ends.values()) == [
        "crash",
        "crash",
        "run",
        "run",
        "passed",
        "passed",
        "memory",
        "memory",
        "timeout",
    ]
    crash = run["bad_pointer"]
    assert "SIGSEGV while running the model" in crash["message"]
    assert "in bad_pointer" in crash["message"]
    assert "about to" in crash["log_tail"]
    assert "exited with code 0" in run["quits"]["message"]
    assert "in sticks" in run["sticks"]["message"]
    log = (run.files("shouts") / "log.txt").read_text()
    assert (log[:5], log[-4:], len(log) < 600_000) == ("first", "last", True)
    assert all_gone(project)


def test_what_a_passing_case_left_running_ends_with_the_run(project):
    assert project.cold().run([echoing("litters")]).code == 0
    assert all_gone(project)


def test_a_late_pass_is_flaky(project):
    run = project.run([echoing("third_time", retries=2)])
    assert (run.code, run["third_time"]["flaky"]) == (0, True)
    assert not list(run.files("third_time").glob("*.csv"))


@pytest.mark.parametrize(("keys", "exit_code"), [({}, 3), ({"retries": 1}, 0), ({"allow_warnings": "flaky"}, 0)])
def test_a_crash_after_other_cases_spares_the_case_and_not_the_run(project, keys, exit_code):
    run = project.run([echoing("taints"), echoing("victim", **keys)], "-j", 1)
    assert (run.code, run.ends, run["victim"]["flaky"]) == (exit_code, {"taints": "passed", "victim": "passed"}, False)
    assert run["victim"].get("suspects") == (["taints"] if exit_code else None)
    assert ("may have corrupted it: taints" in (run.folder / "junit.xml").read_text()) == bool(exit_code)
    assert project.cli("report", "out").code == exit_code


@pytest.mark.parametrize(
    ("keys", "end"), [({}, "crash"), ({"retries": 1}, "passed"), ({"allow_warnings": "flaky"}, "passed")]
)
def test_a_crash_of_a_fresh_worker_is_the_cases_own(project, keys, end):
    project.write("once.py", """
        import os, pathlib
        def crashes(x):
            if not (mark := pathlib.Path(__file__).with_name("mark")).exists():
                mark.touch()
                os.abort()
            return x
    """)  # fmt: skip
    run = project.run([echoing("", "once", model="once.py:crashes", **keys)])
    assert (run.ends["once"], run["once"]["flaky"], run["once"]["warnings"][0][-7:]) == (
        end,
        end == "passed",
        "[flaky]",
    )


@pytest.mark.grid("SIGKILL")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_stopped_run_is_never_green_and_keeps_what_it_did(project, number):
    assert project.run([passing("old")]).code == 0
    with project.running([passing("done"), echoing("sticks"), passing("next")], "-j", 1) as process:
        eventually((project / "pids").exists)
        second = project.cli("run", "suite.yaml", out="out")
        assert (second.code, "another run" in second.stderr) == (2, True)
        process.send_signal(number)
        run = project.finished(process)
    eventually(lambda: all_gone(project))
    if number == signal.SIGKILL:
        assert not {"results.json", "summary.html", "junit.xml"} & {file.name for file in run.folder.iterdir()}
        with (run.folder / "journal.jsonl").open("a") as journal:
            journal.write('{"id": "next", "status": "pas')
    else:
        assert (run.code, run.load()["exit_code"]) == (130, 130)
    recovered = project.cli("report", "out", out="out")
    assert (recovered.code, list(recovered.ends.values())) == (3, ["passed", "not_run", "not_run"])


@pytest.mark.heavy
def test_a_full_disk_is_a_clear_error(project):
    require_mounts()
    project.write("suite.yaml", [failing(f"c{i}") for i in range(300)])
    (project / "out").mkdir()
    script = 'mount -t tmpfs -o size=96k none out || exit 99; "$@"; code=$?; ls out; exit $code'
    argv = ["unshare", "-rm", "sh", "-c", script, "-", *COMMAND, "run", "suite.yaml", "--out", "out"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 3
    assert "No space left" in done.stderr
    assert "Traceback" not in done.stderr
    assert "results.json" not in done.stdout
