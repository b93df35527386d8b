import pytest

from orchestrator.common.errors import UsageError
from orchestrator.suite.yaml import limits
from orchestrator.suite.yaml.document import Document
from orchestrator.suite.yaml.node_count import surely_has_more_nodes


def test_too_many_nodes_are_refused_before_any_is_built(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NODES", 100)
    monkeypatch.setattr(Document, "_build", None)
    (tmp_path / "suite.yaml").write_text(f"values: {[[-1, 2]] * 40}")
    with pytest.raises(UsageError, match="limit of 100 nodes"):
        Document(tmp_path / "suite.yaml", set())


@pytest.mark.parametrize(
    ("text", "nodes"),
    [("[" + "[]," * 99 + "]", 100), ("[" + "a: 1," * 33 + "]", 100), ("- - 1\n" * 50, 101), (f"'{'1,' * 200}'", 1)],
    ids=["lists", "pairs", "blocks", "text"],
)
def test_the_early_count_refuses_nothing_within_the_limit(text, nodes):
    assert not surely_has_more_nodes(text.encode(), nodes)
