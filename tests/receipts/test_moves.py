"""CI restores a cache beside a checkout that lies somewhere else."""

import shutil

import pytest

from orchestrator.receipts.hearing import make_absolute

from project import Project, echoing
from reusing import list_printed, outcomes, reuse, write_model

RECIPE = "def make(folder):\n    print('building')\n    (folder / 'g').write_text(open('gain').read())\n    return 'g'"


def move(checkout, tmp_path, how=shutil.move):
    (tmp_path / "a/deeper").mkdir(parents=True)
    return Project(how(checkout.root, tmp_path / "a/deeper/place"))


def test_results_references_and_builds_survive_a_move(checkout, tmp_path):
    checkout.git("init")
    checkout.write("gain", "1")
    checkout.write("recipe.py", RECIPE)
    checkout.write("built.py", "def f(x, g): return x * float(g.read_text())")
    write_model(checkout, "print('called') or (HERE / 'gain').read_text()", name="source.py")
    case = echoing("f", "a", model="built.py:f", options={"args": {"g": {"build": "recipe.py:make"}}}, expected=None)
    cases = [{**case, "reference": {"model": "source.py:f", "options": {}}}]

    def run_in(place):
        return reuse(place, cases, env={"ORCHESTRATOR_CACHE": str(place / ".cache")})

    assert list_printed(run_in(checkout), "a") == ["building", "called"]
    moved = move(checkout, tmp_path)
    run = run_in(moved)
    assert outcomes(run) == {"a": "reused"} and run["a"]["used"]["model"] == f"{moved.root}/built.py:f"
    moved.write("built.py", "def f(x, g): return x * float(g.read_text()) + 1")
    run = run_in(moved)
    assert outcomes(run) == {"a": "failed"} and not list_printed(run, "a")
    moved.write("gain", "2")
    assert list_printed(run_in(moved), "a") == ["building", "called"]


@pytest.mark.heavy
@pytest.mark.parametrize("read", ["beside", "above", "spelt out", "spelt out and gone", "by a variable"])
def test_what_code_reads_after_a_move_counts_wherever_it_is(checkout, tmp_path, monkeypatch, read):
    old = checkout.write("gain", "1")
    checkout.write("../gain", "1")
    monkeypatch.setenv("PLACE", str(old))
    gain = {"beside": "HERE / 'gain'", "above": "HERE.parent / 'gain'", "by a variable": "os.environ['PLACE']"}
    write_model(checkout, f"open({gain.get(read, repr(str(old)))}).read()")
    assert reuse(checkout, [echoing("f")]).code == 0
    moved = move(checkout, tmp_path, shutil.copytree if read in ("beside", "spelt out") else shutil.move)
    if place := {"beside": moved / "gain", "above": moved / "../gain", "spelt out": old}.get(read):
        place.write_text("2")
    assert outcomes(reuse(moved, [echoing("f")])) == {"f": "failed" if place else "run"}


@pytest.mark.heavy
@pytest.mark.parametrize("has_git", [True, False])
def test_a_like_folder_of_the_same_project_is_no_copy(checkout, has_git):
    if has_git:
        checkout.git("init")
    for name in "12":
        write_model(checkout, "HERE.name", name=f"{name}/code.py")
        checkout.write(f"{name}/suite.yaml", [echoing("f")])
    assert [checkout.cli("run", name, "--reuse", out="out").code for name in "12"] == [0, 1]


def test_a_step_up_from_a_link_is_kept(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "link").symlink_to("a/b")
    assert make_absolute(f"{tmp_path}/a/./b/../x") == f"{tmp_path}/a/x"
    assert make_absolute(f"{tmp_path}/link/../x") == f"{tmp_path}/link/../x"
