"""What is stored, and how it is read back."""

import csv
import json
import shutil

import pandas as pd
import pytest

import orchestrator

from made_up_runs import add_run, case, commit
from project import ROOT

FIRST_RELEASE = ROOT / "tests/fixtures/version-1/results.json"


def test_a_run_counts_once_however_it_arrives(kept, review):
    assert review(add=[FIRST_RELEASE, FIRST_RELEASE]).runs == 1
    (file,) = kept.iterdir()
    stamp = file.stat().st_mtime_ns
    shutil.copy(FIRST_RELEASE, kept / "COPY.JSON")
    assert review(add=[FIRST_RELEASE]).runs == 1
    assert file.stat().st_mtime_ns == stamp
    file.unlink()
    assert review().runs == 1


def test_damaged_files_are_named_and_left_alone(kept, review):
    review(add=[FIRST_RELEASE])
    (good,) = kept.iterdir()
    entry = json.loads(good.read_text())
    damaged = {
        good.name: good.read_text()[:50],
        "empty.json": "",
        "list.json": "[1]",
        "deep.json": "[" * 100_000,
        "later.json": json.dumps({**entry, "version": 2}),
        "undated.json": json.dumps({**entry, "started": "0001-01-01T00:00:00+05:00"}),
        "surrogate.json": json.dumps({**entry, "cases": [{"id": "\ud800", "status": "passed"}]}),
        "wrong.json": json.dumps({**entry, "cases": [{"id": "a", "status": "fine"}]}),
    }
    for name, text in {**damaged, "README.md": "The history."}.items():
        (kept / name).write_text(text)
    found = review(add=[FIRST_RELEASE])
    assert found.runs == 1 and len(found.warnings) == len(damaged)
    for name, text in damaged.items():
        assert (kept / name).read_text() == text and any(name in each for each in found.warnings)
    with pytest.warns(UserWarning, match="passed over"):
        assert len(orchestrator.load_history(kept))


def test_the_frame_and_the_csv(kept, review, tmp_path):
    add_run(kept, 1, [case("=1+1", 2.5, float("inf")), case("NA", accuracy=float("nan"))], commit=None)
    add_run(kept, 0, [case("b", accuracy=0.5)])
    max(kept.iterdir()).rename(kept / "0-named-as-if-first.json")
    frame = orchestrator.load_history(kept)
    assert list(frame.columns[:5]) == ["started", "commit", "id", "figure", "value"]
    assert frame["started"].is_monotonic_increasing and frame["started"][0] == pd.Timestamp("2026-01-01", tz="UTC")
    assert frame["commit"][0] == commit(0) and frame["commit"][1:].isna().all()
    review()
    with (tmp_path / "trend/history.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["id"], row["figure"], row["value"]) for row in csv.DictReader(file)]
    accuracy = "top_k on y: accuracy"
    assert rows == [
        ("b", accuracy, "0.5"),
        ("'=1+1", "median_ms", "2.5"),
        ("'=1+1", accuracy, "inf"),
        ("NA", accuracy, "nan"),
    ]


def test_an_empty_history_is_an_empty_frame(tmp_path):
    assert orchestrator.load_history(tmp_path).shape == (0, 8)
    with pytest.raises(orchestrator.UsageError, match="no such folder"):
        orchestrator.load_history(tmp_path / "absent")


def test_reports_never_go_stale_or_into_the_history(project, kept, review):
    add_run(kept, 0, [case("a", accuracy=0.5)])
    review()
    with pytest.raises(orchestrator.UsageError, match="absent"):
        review(add=[project / "absent"])
    assert not list((project / "trend").iterdir())
    assert project.cli("history", "kept", out="kept").code == 2
    assert len(list(kept.iterdir())) == 1


def test_what_version_1_of_a_history_stored_opens_whole(kept, review):
    """Never regenerate these files: they are what users have in their branches."""
    shutil.copytree(ROOT / "tests/fixtures/history-1", kept)
    found = review()
    assert (found.runs, found.warnings) == (2, [])
    assert {(x.state, x.reason, *x.edited) for x in found.changes} == {("accepted", "a smaller model", "model")}
    runs = [run for path in sorted(kept.iterdir()) if "cases" in (run := json.loads(path.read_text()))]
    parts = [
        part for run in runs for x in run["cases"] for part in [x.get("timings", {}), *x.get("checks", {}).values()]
    ]
    assert list(orchestrator.load_history(kept)["value"]) == [float(x) for part in parts for x in part.values()]


def add_accuracies(kept, values):
    for number, accuracy in enumerate(values):
        add_run(kept, number, [case("a", accuracy=float(accuracy))])


@pytest.mark.parametrize("damage", [lambda text: text[:50], lambda text: json.dumps(json.loads(text) | {"version": 2})])
def test_the_gate_exits_3_over_a_file_that_it_cannot_read(project, kept, damage):
    add_accuracies(kept, [0.9, 0.5])
    for path in sorted(kept.iterdir(), reverse=True):
        path.write_text(damage(path.read_text()))
        gate = project.cli("history", kept, "--gate", out="trend")
        assert gate.code == 3 and path.name in gate.stderr and "No change" not in gate.stderr
