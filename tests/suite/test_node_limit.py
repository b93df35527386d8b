import pytest

from orchestrator.common.errors import UsageError
from orchestrator.suite import document
from orchestrator.suite.document import Document


def test_too_many_nodes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MOST_NODES", 100)
    (tmp_path / "suite.yaml").write_text(f"values: {[[-1, 2]] * 40}")
    with pytest.raises(UsageError, match="limit of 100 nodes"):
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
