"""Real runs on real commits."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator.history.run_flags import _find_nearest_ancestor
from orchestrator.history.store.entries import build_entry
from orchestrator.records.results import Results, Shards
from orchestrator.session import shards
from orchestrator.session.provenance.digests import _MOST_BYTES, _glimpse
from orchestrator.suite.loader import load_suite

from made_up_runs import add_run, case
from project import ROOT, echoing, failing, passing


def suite_with(atol):
    checked = {"compare": {"mode": "tolerance", "atol": 1}}
    return {
        "name": "mine",
        "cases": [
            echoing("f", "model", **checked),
            passing("data", expected={"y": "golden.npy"}, **checked),
            passing("checks", compare={"mode": "tolerance", "atol": atol}),
            passing("untouched", actual={"y": "fixed.npy"}, labels="fixed.npy", compare={"mode": "mae", "max": 1}),
            {"name": "timed", "model": "other.py:f", "inputs": {"x": [1.0]}, "benchmark": {"iterations": 3}},
        ],
    }


@pytest.mark.heavy
def test_two_commits(project, kept):
    for file in ("code.py", "other.py"):
        project.write(file, "def f(x): return x")
    for file in ("golden.npy", "fixed.npy"):
        np.save(file, [3, 4])
    project.git("init")
    project.git("add", ".")
    before = project.commit()
    first = project.run(suite_with(1), "--history", kept, "--baseline", kept, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert first.code == 0 and "[no-baseline]" in first.stderr
    assert " pandas" not in first.stderr and " pydantic" in first.stderr

    project.write("code.py", "def f(x): return x + 0.5")
    np.save("golden.npy", [3, 5])
    after = project.commit()
    shutil.copytree(project.root, project / "elsewhere", ignore=shutil.ignore_patterns("kept", "out"))
    project.write("elsewhere/suite.yaml", suite_with(2))
    second = project.cli("run", "elsewhere/suite.yaml", "--history", kept, "--baseline", kept, out="out")
    assert before in second.load()["baseline"]["source"]
    assert {"figure": "tolerance on y: max_abs_error", "before": 0, "after": 0.5} in second["model"]["moved"]
    assert second["untouched"]["checks"][0]["higher_is_better"] is False

    gate = project.cli("history", kept, "--add", "out", "--gate", out="trend")
    found = gate.load("history.json")
    assert (gate.code, found["runs"], found["warnings"]) == (1, 2, [])
    assert [(x["id"], x["edited"], x["commit"]) for x in found["edits"]] == [
        (part, [part], after) for part in ("model", "data", "checks")
    ]
    assert f"WORSE model at {after[:10]}, after {before[:10]}\n  tolerance on y: max_abs_error 0 → 0.5" in gate.stderr
    assert f"--accept {after[:10]} -k data" in gate.stderr
    assert project.cli("history", kept, "--accept", after[:10], "--gate", out="trend").code == 0

    from_csv = pd.read_csv(project / "out/summary.csv")
    frame = orchestrator.load_results(project / "out").to_dataframe()
    assert list(frame.columns) == list(from_csv.columns)
    for column in ("id", "status", "max_abs_error", "median_ms"):
        pd.testing.assert_series_equal(frame[column], from_csv[column])


def test_the_nearest_ancestor(project, kept):
    project.write("suite.yaml", {"name": "made-up", "cases": [passing("a"), failing("b")]})

    def baseline():
        suite = load_suite("suite.yaml", {})
        earlier = _find_nearest_ancestor(kept, suite)
        figures = {name: each.figures.get("median_ms") for name, each in earlier.outcomes.items()} if earlier else None
        return figures, [str(each.notice.code) for each in suite.warnings]

    kept.mkdir()
    assert baseline() == (None, ["no-baseline"])
    project.git("init", "-b", "main")
    root, fork = project.commit(), project.commit()
    project.git("branch", "mine")
    theirs = project.commit()
    project.git("checkout", "mine")
    mine = project.commit()
    add_run(kept, 0, [case("a", 0), case("b", 0)], commit=theirs)
    add_run(kept, 1, [case("a", 1)], commit=mine, suite="another")
    assert baseline() == (None, ["no-baseline"])
    add_run(kept, 2, [case("a", 2)], commit=f"{mine}-dirty")
    assert baseline() == ({"a": 2}, [])
    add_run(kept, 3, [case("a", 3), case("b", 3)], commit=fork)
    add_run(kept, 4, [case("a", 4), case("b", 4)], commit=fork)
    add_run(kept, 5, [case("a", 5), case("b", 5), case("c", 5)], commit=root)
    assert baseline() == ({"a": 4, "b": 4}, [])
    add_run(kept, 6, [case("a", 6), case("b", status="not_run")], commit=mine, scope="partial")
    assert baseline() == ({"a": 6, "b": 4}, [])
    add_run(kept, 7, [case("a", 7)], commit=mine, scope="shard", shards=[1], shard_count=2)
    assert baseline() == ({"a": 7, "b": 4}, [])
    add_run(kept, 8, [case("c", 8)], commit=mine, scope="shard", shards=[2], shard_count=2)
    (kept / "cut.json").write_text("{")
    assert baseline() == ({"a": 7, "c": 8}, ["damaged-history"])


def test_each_shard_keeps_its_own_cpu():
    stored = json.loads((ROOT / "tests/fixtures/version-1/results.json").read_text())
    timed = next(each for each in stored["cases"] if each["benchmark"])
    parts = []
    for number in (1, 2):
        part = Results.model_validate({**stored, "cases": [{**timed, "id": str(number)}]})
        part.environment["cpu"] = f"cpu {number}"
        part.shards = Shards(count=2, present=[number], selection="", contents={"the suite": "same"})
        parts.append((Path(), part))
    assert build_entry(parts[0][1], "").scope == "shard"
    merged = build_entry(shards.merge(parts), "")
    assert (merged.scope, [each.cpu for each in merged.cases]) == ("whole", ["cpu 1", "cpu 2"])


def test_an_edit_of_large_data_shows(tmp_path):
    values = np.zeros(2 * _MOST_BYTES, np.uint8)
    values.tofile(tmp_path / "large.bin")
    seen = {_glimpse(tmp_path)}
    values[-20_000:-10_000] = 1
    values.tofile(tmp_path / "large.bin")
    seen.add(_glimpse(tmp_path))
    (tmp_path / "large.bin").rename(tmp_path / "other.bin")
    assert len(seen | {_glimpse(tmp_path)}) == 3
