import pytest

from orchestrator.common.errors import UsageError
from orchestrator.suite import document
from orchestrator.suite.document import Document


def test_too_many_nodes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MOST_NODES", 100)
    (tmp_path / "suite.yaml").write_text(f"values: {[[-1, 2]] * 40}")
    with pytest.raises(UsageError, match="limit of 100 nodes"):
        Document(tmp_path / "suite.yaml", set())


def test_too_many_values_are_refused_before_any_is_built(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MOST_NODES", 100)
    monkeypatch.delattr(Document, "_build")
    (tmp_path / "suite.yaml").write_text(f"values: {[-1] * 98}")
    with pytest.raises(UsageError, match="limit of 100 nodes; keep large tensors in files"):
        Document(tmp_path / "suite.yaml", set())


@pytest.mark.parametrize("seconds", [-1, 0.01])
def test_deep_nesting_does_not_stall_the_early_count(seconds, tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MOST_NODES", 100)
    monkeypatch.setattr(document, "_SECONDS_TO_COUNT", seconds)
    (tmp_path / "suite.yaml").write_text("[" * 70 + "1," * 100 + "[" * 2_000_000)
    with pytest.raises(UsageError, match="nesting"):
        Document(tmp_path / "suite.yaml", set())


@pytest.mark.parametrize(
    ("text", "nodes"),
    [("[" + "[]," * 99 + "]", 100), ("[" + "a: 1," * 33 + "]", 100), ("- - 1\n" * 50, 101), (f"'{'1,' * 200}'", 1)],
    ids=["lists", "pairs", "blocks", "text"],
)
def test_the_node_limit_is_exact(text, nodes, tmp_path, monkeypatch):
    (tmp_path / "suite.yaml").write_text(text)
    monkeypatch.setattr(document, "MOST_NODES", nodes)
    Document(tmp_path / "suite.yaml", set())
    monkeypatch.setattr(document, "MOST_NODES", nodes - 1)
    with pytest.raises(UsageError, match="past the limit"):
        Document(tmp_path / "suite.yaml", set())
