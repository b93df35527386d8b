import pytest

from orchestrator.common.errors import UsageError
from orchestrator.suite.document import Document
from orchestrator.suite.known_failures import update_known_failures


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_mistake_shows_its_line_in_any_encoding(tmp_path, encoding):
    (tmp_path / "suite.yaml").write_text("name: a\r\ndescription: é\r\n", encoding)
    document = Document(tmp_path / "suite.yaml", problems := set())
    document.report(("description",), "wrong")
    assert document.data == {"name": "a", "description": "é"}
    assert [(each.line, each.column, each.source) for each in problems] == [(1, 13, "description: é")]


@pytest.mark.parametrize("raw", ["name: é".encode("cp1252"), "name: a".encode("utf-16-le"), b"\xff\xfea"])
def test_undecodable_text_is_refused(tmp_path, raw):
    (tmp_path / "suite.yaml").write_bytes(raw)
    with pytest.raises(UsageError, match="not UTF-8"):
        Document(tmp_path / "suite.yaml", set())


def test_known_failures_in_utf16_keep_their_comments(tmp_path):
    (path := tmp_path / "known.yaml").write_text("# Ours.\na: gone\nb: stays  # Why.\n", "utf-16")
    assert update_known_failures(path, {"a": None}) == (0, 1)
    assert path.read_text() == "# Ours.\nb: stays  # Why.\n"
