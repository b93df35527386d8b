"""A case's digests follow the code that it imports."""

import pytest

from orchestrator.history.changes.case_events import _is_edit

from project import echoing

FILES = {
    "code.py": """
        import importlib
        from net import layers
        def f(x): return x
        def lazy(x):
            import late
            return x
    """,
    "net/__init__.py": "",
    "net/layers.py": "from . import deep\nimport importlib\nimportlib.import_module('net.by_name')",
    "net/deep.py": "",
    "net/by_name.py": "",
    "net/unused.py": "",
    "late.py": "",
    "hooks.py": "import hook_helper\ndef before(inputs): return inputs",
    "hook_helper.py": "",
    "plain.py": "import numpy\ndef f(x): return x",
}
CASES = [
    echoing("f", "a", preprocess="hooks.py:before"),
    echoing("lazy"),
    echoing("f", "plain") | {"model": "plain.py:f"},
]


@pytest.mark.parametrize(
    ("edited", "keys"),
    [
        ("net/deep.py", {}),
        *(pytest.param(file, {}, marks=pytest.mark.heavy) for file in ("net/by_name.py", "late.py")),
        pytest.param("net/deep.py", {"environment": {"variables": {"SIDE": "far"}}}, marks=pytest.mark.heavy),
        pytest.param("net/deep.py", {"environment": {"launch": ["env"]}}, marks=pytest.mark.heavy),
    ],
)
def test_an_edit_of_imported_code_shows_in_its_part_alone(project, edited, keys):
    def run(cases):
        done = project.run({"defaults": keys, "cases": cases}, "-j", 1)
        assert done.code == 0
        return {(case["name"], part): x for case in cases for part, x in done[case["name"]]["digests"].items()}

    for name, text in FILES.items():
        project.write(name, text)
    before = run(CASES)
    for name in (edited, "hook_helper.py", "net/unused.py"):
        project.write(name, FILES[name] + "# edited")
    after = run(CASES[::-1])
    assert {key for key in before if before[key] != after[key]} == {("a", "model"), ("lazy", "model"), ("a", "data")}
    project.write("net/unused.py", "# edited again")
    assert run(CASES[:1]).items() <= after.items()
    # What comes before the imports is all that older runs stored, and an import's edit leaves it alone.
    assert [x[:8] for x in before.values()] == [after[key][:8] for key in before]
    assert len(before["plain", "model"]) == 8


def test_a_run_that_did_not_follow_imports_shows_no_edit_of_them():
    assert not _is_edit("aaaaaaaa", "aaaaaaaa+11111111") and not _is_edit("aaaaaaaa+11111111", "aaaaaaaa")
    assert _is_edit("aaaaaaaa+11111111", "aaaaaaaa+22222222") and _is_edit("bbbbbbbb", "aaaaaaaa+11111111")
