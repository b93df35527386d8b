import orchestrator

from project import erring, failing, passing


def test_baseline_then_failed(project):
    project.run([passing("a"), failing("b", xfail="r"), failing("c"), passing("gone")])
    cases = [failing("a"), passing("b"), failing("c", actual={"y": [3, 9]}), erring("d")]
    run = project.run(cases, "--baseline", "out")
    assert [case["change"] for case in run.load()["cases"]] == ["regressed", "fixed", "same", "new"]
    assert run.load()["baseline"]["gone"] == ["gone"]
    assert {"figure": "tolerance on y: max_abs_error", "before": 1, "after": 5} in run["c"]["moved"]
    assert list(project.run(cases, "--failed", "out/results.previous.json").ends) == ["c"]
    assert list(project.run([passing("c")], "--failed", "out").ends) == ["c"]
    green = project.run(cases, "--failed", "out", out="untouched")
    assert (green.code, "was green" in green.stderr, green.folder.exists()) == (0, True, False)


def test_partial_runs_remember_what_is_still_red(project):
    project.run([failing("a"), erring("b"), passing("c")])
    assert project.run([], "--no-such-flag").code == 2
    cases = [passing("a"), failing("b"), passing("c")]
    assert orchestrator.run(project.write("suite.yaml", cases), out="out", select="c").still_red == ["a", "b"]
    run = project.run(cases, "-k", "a")
    assert (run.code, run.load()["still_red"]) == (0, ["b"])
    for text in (
        run.stderr,
        *((run.folder / name).read_text() for name in ("summary.html", "summary.md", "junit.xml")),
    ):
        assert "This is a partial run: -k a." in text
        assert "Red before, and not run now: b." in text
    again = project.run(cases, "--failed", "out")
    assert (again.ends, again.load()["still_red"]) == ({"b": "failed"}, [])


def test_what_is_red_is_remembered_in_another_folder_and_by_a_shard(project):
    project.run([failing("a"), failing("b")])
    cases = [passing("a"), failing("b")]
    assert project.run(cases, "--failed", "out", "-k", "a", out="other").load()["still_red"] == ["b"]
    assert project.run(cases, "--shard", "1/2").load()["still_red"] == ["b"]


def test_a_green_run_of_one_suite_says_nothing_of_another(project):
    orchestrator.run(project.write("mine.yaml", [passing("a")]), out="out")
    project.write("other.yaml", [failing("a")])
    assert [project.cli("run", name, "--failed", "out", out="new").code for name in ("other.yaml", "no.yaml")] == [2, 2]
