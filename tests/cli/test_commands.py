import os
import subprocess
import sys

import numpy as np
import pytest

from project import COMMAND, echoing, passing


def test_listing_and_validating_run_nothing_and_keep_stdout_clean(project):
    project.write("code.py", "raise SystemExit(9)")
    project.write("suites/mine/suite.yaml", [echoing("f", model="../../code.py:f", compare="../../code.py:Mode")])
    listed, validated = project.cli("list", "mine"), project.cli("validate", "mine")
    assert (listed.code, listed.stdout, listed.stderr) == (0, "f\n", "")
    assert (validated.code, validated.stdout) == (0, "")
    assert "did you mean 'mine'" in project.cli("list", "mien").stderr


@pytest.mark.heavy
def test_the_parent_loads_no_framework(project):
    script = "import orchestrator, sys; orchestrator.run('quickstart', jobs=1)\n"
    script += "print({'onnx', 'numba', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_version(project):
    assert project.cli("--version").stdout.startswith("orchestrator 0.")


def on_a_terminal(**env):
    ours, theirs = os.openpty()
    env = {**{key: value for key, value in os.environ.items() if key not in ("CI", "NO_COLOR")}, "TERM": "xterm", **env}
    with subprocess.Popen([*COMMAND, "run", "suite.yaml"], stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        while b"Report" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    return shown.decode()


@pytest.mark.heavy
def test_a_terminal_gets_a_bar_and_colour_unless_told_otherwise(project):
    project.write("suite.yaml", [passing("a")])
    coloured, plain = on_a_terminal(), on_a_terminal(NO_COLOR="1")
    assert "0/1" in coloured
    assert "\x1b[32m" in coloured
    assert "\x1b[3" not in plain
    assert "0/1" not in on_a_terminal(CI="true")


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["a", "e"], 1, "[1, 0]"),
        (["a", "e", "--set", "atol=0.5"], 0, "passed tolerance on y"),
        (["a", "e", "--mode", "exact", "--set", "region=0"], 0, "2 values match"),
        (["a/y.npy", "e.bin", "--mode", "cosine", "--set", "min=0.9"], 0, "cosine"),
        (["e.bin", "e.bin"], 3, "dtype is unknown"),
        (["e.bin", "e.bin", "--dtype", "float32"], 1, '--allow-warnings "same-file"'),
        (["e.bin", "e.bin", "--dtype", "float32", "--allow-warnings", "same-file"], 0, "4 values"),
        (["a", "e", "--set", "atol=9"], 1, "[zeros-pass]"),
        (["a", "e", "--allow-warnings", "zero-pass"], 2, "did you mean 'zeros-pass'"),
        (["a", "e", "--set", "atoll=1"], 2, "did you mean 'atol'"),
        (["a", "nowhere"], 2, "no such file"),
    ],
)
def test_compare(project, words, code, said):
    for name, values in (("a", [[1, 2], [3.5, 4]]), ("e", [[1, 2], [3, 4]])):
        (project / name).mkdir()
        np.save(project / name / "y.npy", np.array(values, "f4"))
    np.load(project / "e/y.npy").tofile(project / "e.bin")
    done = project.cli("compare", *words)
    assert (done.code, said in done.stdout + done.stderr) == (code, True)


@pytest.mark.grid
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&- >&- <&-"])
def test_the_exit_code_does_not_depend_on_stderr(project, redirection):
    project.write("suite.yaml", [passing("a")])
    assert subprocess.run(["sh", "-c", f'"$@" {redirection}', "-", *COMMAND, "run", "suite.yaml"]).returncode == 0
