"""The order of runs, in real repositories."""

import itertools
import os

import pytest

import orchestrator
from orchestrator.common.errors import NothingSelectedError

from made_up_runs import add_run, case, commit
from project import passing


@pytest.fixture
def commits(project):
    project.git("init", "-b", "main")
    return [project.commit() for _ in range(3)]


def add_runs(kept, *runs, **fields):
    """Each is a commit and its accuracy, and starts after those that are there."""
    for number, (name, accuracy) in enumerate(runs, len(list(kept.glob("*.json")))):
        add_run(kept, number, [case("a", accuracy=accuracy)], commit=name, **fields)


def standing(review):
    return [change.commit for change in review(gate=True).standing]


def enter_clone(project, monkeypatch, *flags):
    project.git("clone", *flags, f"file://{project.root}", "clone")
    monkeypatch.chdir(project / "clone")


@pytest.mark.grid("False-accuracies0-order5", "True-accuracies1-order3")
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("accuracies", [(0.9, 0.9, 0.7), (0.7, 0.7, 0.9)])
@pytest.mark.parametrize("is_shallow", [False, True])
def test_jobs_may_finish_in_any_order(project, monkeypatch, kept, review, commits, order, accuracies, is_shallow):
    add_runs(kept, *((commits[i], accuracies[i]) for i in order))
    if is_shallow:
        enter_clone(project, monkeypatch, "--depth=1")
    assert standing(review) == (commits[2:] if accuracies[2] == 0.7 else [])
    assert tuple(orchestrator.load_history(kept)["value"]) == accuracies


@pytest.mark.parametrize("is_cloned", [False, True])
def test_a_reset_takes_the_mending_commit_away(project, monkeypatch, kept, review, commits, is_cloned):
    add_runs(kept, *zip(commits, (0.9, 0.5, 0.9), strict=True))
    assert standing(review) == []
    project.git("reset", "--hard", commits[1])
    if is_cloned:
        enter_clone(project, monkeypatch)
    assert standing(review) == [commits[1]]
    assert "Left out, as the checkout doesn't descend from their commits: 1 run." in review().notes
    os.chdir(project.root)
    project.git("reset", "--hard", commits[0])
    assert standing(review) == []


def test_a_shallow_clone_leaves_out_what_came_after_the_checkout(project, monkeypatch, kept, review, commits):
    add_runs(kept, *zip(commits, (0.5, 0.5, 0.9), strict=True))
    enter_clone(project, monkeypatch, "--depth=2")
    project.git("-C", "clone", "reset", "--hard", commits[1])
    assert review().changes == []


def test_another_branch_neither_undoes_nor_accepts_a_change(project, kept, review, commits):
    project.git("checkout", "-b", "theirs", commits[0])
    theirs = [project.commit() for _ in range(2)]
    add_runs(kept, (commits[0], 0.9), (commits[2], 0.5), (theirs[0], 0.5))
    assert not review(accept=[theirs[0]]).standing
    add_runs(kept, (theirs[1], 0.9))
    project.git("checkout", "main")
    assert standing(review) == [commits[2]]


def test_an_acceptance_outlasts_a_late_job(kept, review, commits):
    add_runs(kept, (commits[0], 0.9), (commits[2], 0.5))
    review(accept=[commits[2]])
    add_runs(kept, (commits[1], 0.5))
    assert [(change.commit, change.state) for change in review().changes] == [(commits[1], "accepted")]


def test_an_edit_that_was_taken_back_mends_nothing(project, kept, review, commits):
    project.write("file", "committed")
    project.git("add", "file")
    head = project.commit()
    add_runs(kept, (commits[2], 0.9), (head, 0.5), (f"{head}-dirty", 0.9))
    assert standing(review) == [head]
    project.write("file", "edited")
    assert standing(review) == []
    project.write("file", "committed")
    project.commit()
    assert standing(review) == [head]


def test_a_loss_in_an_edit_that_may_have_been_committed_stands(kept, review, commits):
    add_runs(kept, (commits[0], 0.9), (commits[1], 0.9), (f"{commits[1]}-dirty", 0.5))
    assert standing(review) == [f"{commits[1]}-dirty"]


def test_a_suite_of_another_repository_is_still_judged(kept, review, commits):
    add_runs(kept, (commits[2], 0.9))
    add_runs(kept, (commit(0), 0.9), (commit(1), 0.5), suite="another")
    assert standing(review) == [commit(1)]


def test_a_gate_with_no_run_of_an_ancestor_judges_nothing(project, kept, review, commits):
    add_runs(kept, (commits[1], 0.9), (commits[2], 0.9))
    project.git("checkout", commits[0])
    with pytest.raises(NothingSelectedError, match="check out the branch"):
        review(gate=True)


def test_the_historys_own_repository_is_asked_too(monkeypatch, tmp_path_factory, kept, review, commits):
    add_runs(kept, (commits[2], 0.5), (commits[1], 0.9))
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert standing(review) == [commits[2]]


def test_sha_256(project, kept, review):
    project.git("init", "--object-format=sha256")
    first, second = project.commit(), project.commit()
    add_runs(kept, (second, 0.5), (first[:40], 0.9))  # As earlier releases stored it.
    assert standing(review) == [second]
    project.git("checkout", first)
    run = project.run({"name": "made-up", "cases": [passing("a")]}, "--baseline", kept).load()
    assert run["environment"]["git commit"] == first and first in run["baseline"]["source"]


def test_git_refusing_the_checkout(project, kept, commits):
    add_runs(kept, (commits[2], 0.5), (commits[1], 0.9))
    refusing = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    ends = [
        project.run([passing("a")], "--history", kept, env=refusing),
        project.run([passing("a")], "--baseline", kept, env=refusing),
        project.cli("history", kept, "--add", "out", out="trend"),
        project.cli("history", kept, "--gate", out="trend", env=refusing),
    ]
    assert [each.code for each in ends] == [2, 0, 2, 3]
    assert all("safe.directory" in each.stderr for each in ends)
    assert len(list(kept.iterdir())) == 2
