import orchestrator

from project import passing


def test_selection(project):
    project.write(
        "suite.yaml",
        [
            passing("m", matrix={"n": [1, 2]}, tags="quick", description="${n}"),
            passing("m1"),
            passing("z", tags=["quick"]),
        ],
    )

    def ids(**selection):
        return [case.id for case in orchestrator.run("suite.yaml", out="out", **selection).cases]

    assert ids(select=["m[n=1]", "z"]) == ["m[n=1]", "z"]
    assert ids(select="m*", tags="quick") == ["m[n=1]", "m[n=2]"]
