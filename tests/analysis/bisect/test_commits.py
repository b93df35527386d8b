"""Each commit must be tested with its own files, and the checkout must stay as it is."""

import os
import subprocess
import venv
from pathlib import Path

import numpy as np
import pytest

from bisecting import BROKEN, RIGHT, WRONG, bisect, commit_each, name_first_bad
from project import COMMAND, Project, echoing


def describe_checkout(checkout):
    files = (path for path in checkout.root.rglob("*") if path.is_file() and "out" not in path.parts[-2:])
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_the_first_bad_commit_is_named_and_the_checkout_is_untouched(checkout):
    np.save("x.npy", [3.0, 4.0])
    np.save("../y.npy", [3.0, 4.0])
    cases = [echoing("f", inputs={"x": "x.npy"}, expected={"y": "../y.npy"})]
    commits = commit_each(checkout, [RIGHT] * 3 + [BROKEN] * 3 + [RIGHT] + [WRONG] * 3, cases=cases)
    checkout.write("code.py", RIGHT)
    before = describe_checkout(checkout)
    run = bisect(checkout, "--good", commits[0], env={"GIT_DIR": str(checkout / ".git")})
    found = run.load("bisect.json")
    assert (found["last_good"], name_first_bad(run)) == (commits[6], commits[7])
    assert set(found["skipped"]) <= set(commits[3:6]) and describe_checkout(checkout) == before
    assert f"first bad: {commits[7][:10]} Change 7" in run.stdout
    assert f"git switch --detach {commits[7][:10]} && orchestrator locate suite.yaml -k f" in run.stdout


@pytest.mark.heavy
def test_skipped_commits_leave_candidates_unless_their_error_is_what_is_sought(checkout):
    commits = commit_each(checkout, [RIGHT, RIGHT, "import absent\n", BROKEN, "\n" + BROKEN, WRONG])
    run = bisect(checkout, "--good", commits[0])
    found = run.load("bisect.json")
    assert (run.code, found["first_bad"], found["candidates"]) == (1, None, commits[2:])
    assert bisect(checkout, "--good", commits[0], "--bad", commits[4]).load("bisect.json")["candidates"] == commits[2:4]
    assert name_first_bad(bisect(checkout, "--good", commits[0], "--bad", commits[2])) == commits[2]


@pytest.mark.heavy
def test_ends_that_are_not_good_and_bad_are_refused(checkout):
    commits = commit_each(checkout, [RIGHT, RIGHT, BROKEN, WRONG, WRONG])
    for words, message in [
        (["--good", commits[3]], "isn't good"),
        (["--good", commits[2]], "isn't good: error (load)"),
        (["--good", commits[0], "--bad", commits[1]], "isn't bad"),
        (["--good", "HEAD", "--bad", commits[0]], "must be an ancestor"),
        (["--good", "--help-me"], "no such commit"),
        (["--good", commits[0], "-k", "absent"], "at either end: no case matches"),
        (["--good", commits[0], "--over", "a=1,2"], "give either"),
        ([], "give either"),
    ]:
        run = bisect(checkout, *words)
        assert run.code == 2 and message in run.stderr and not (checkout / "out/bisect.json").exists()


@pytest.mark.heavy
def test_a_build_starts_clean_at_each_commit_and_a_failed_one_is_skipped(checkout):
    commits = commit_each(checkout, [RIGHT, RIGHT, "", RIGHT, WRONG, WRONG], file="code.in")
    checkout.write("code.py", "# It was built earlier.")
    before = describe_checkout(checkout)
    build = "test -s code.in && test ! -e left && grep -q earlier code.py && touch left && cp code.in code.py"
    assert name_first_bad(bisect(checkout, "--good", commits[0], "--build", build)) == commits[4]
    assert describe_checkout(checkout) == before
    run = bisect(checkout, "--good", commits[1], "--bad", commits[4], "--build", "grep -q 2 code.in && " + build)
    assert run.code == 2 and "--build exited with code 1" in run.stderr


@pytest.mark.heavy
def test_a_large_untracked_file_that_the_case_writes_stays_as_it_is(checkout):
    np.save("dump.npy", np.zeros(3_000_000))
    commits = commit_each(checkout, [f"import numpy\nnumpy.save('dump.npy', [1])\n{each}" for each in (RIGHT, WRONG)])
    before = describe_checkout(checkout)
    assert (
        name_first_bad(bisect(checkout, "--good", commits[0])) == commits[1] and describe_checkout(checkout) == before
    )


@pytest.mark.heavy
def test_checks_that_change_places_are_no_cause(checkout):
    checks = [{"mode": "tolerance", "atol": 0.1}, {"mode": "tolerance", "atol": 0.9}]
    commits = commit_each(
        checkout, [RIGHT, RIGHT, *["def f(x): return x + 0.5"] * 2], cases=[echoing("f", compare=checks)]
    )
    commit_each(checkout, [{}, {}], cases=[echoing("f", compare=checks[::-1])])
    assert name_first_bad(bisect(checkout, "--good", commits[0])) == commits[2]


@pytest.mark.heavy
def test_a_commit_on_a_merged_branch_is_found(checkout):
    (start,) = commit_each(checkout, [RIGHT])
    checkout.git("switch", "-c", "side")
    side = commit_each(checkout, [{"a": "1"}, {"code.py": WRONG}, {"a": "2"}])
    checkout.git("switch", "main")
    commit_each(checkout, [{"b": str(number)} for number in range(4)])
    checkout.git("merge", "--no-edit", "side")
    found = bisect(checkout, "--good", start).load("bisect.json")
    assert [found["last_good"], found["first_bad"]] == side[:2]


@pytest.mark.heavy
def test_a_submodule_is_at_each_commits_own(checkout):
    inner = Project(checkout.root.parent / "inner")
    inner.root.mkdir()
    versions = commit_each(inner, [RIGHT, WRONG])
    checkout.git("init")
    checkout.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.root), "inner")
    commits = []
    for version in (0, 0, 1, 1):
        checkout.git("-C", "inner", "checkout", versions[version])
        commits += commit_each(checkout, [{}], cases=[echoing("f", model="inner/code.py:f")])
    assert name_first_bad(bisect(checkout, "--good", commits[0])) == commits[2]


FINDER = """
import importlib.util, sys
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "mine" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.heavy
@pytest.mark.parametrize("install", ["path", "finder", "PYTHONPATH", "spelt out"])
def test_an_editable_project_is_each_commits_own(checkout, install):
    source = checkout / "src"
    checkout.write(
        "code.py",
        f"import sys; sys.path.insert(0, {str(source)!r})\n" * (install == "spelt out") + "from mine.model import f",
    )
    checkout.write("src/mine/__init__.py", "")
    commits = commit_each(checkout, [RIGHT, RIGHT, WRONG, WRONG], file="src/mine/model.py")
    venv.create(checkout / ".venv", symlinks=True)
    (site,) = (checkout / ".venv").glob("lib/*/site-packages")
    (site / "ours.pth").write_text(f"import site; site.addsitedir({str(Path(np.__file__).parents[1])!r})")
    (site / "__editable___mine_finder.py").write_text(FINDER.format(str(source / "mine/__init__.py")))
    (site / "mine.pth").write_text({"path": str(source), "finder": "import __editable___mine_finder"}.get(install, ""))
    variables = os.environ | ({"PYTHONPATH": str(source)} if install == "PYTHONPATH" else {})
    argv = [checkout / ".venv/bin/python", *COMMAND[1:], "bisect", "suite.yaml", "-k", "f", "--good", commits[0]]
    done = subprocess.run(argv, env=variables, capture_output=True, text=True)
    if install == "spelt out":
        assert done.returncode == 2 and "from the checkout" in done.stderr
    else:
        assert f"first bad: {commits[2][:10]}" in done.stdout, done.stderr
