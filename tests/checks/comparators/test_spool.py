import pytest

from orchestrator.checks.comparators.elementwise.evidence import Spool


@pytest.mark.parametrize("has_room", [True, False])
def test_a_spool_gives_back_all_that_was_written(monkeypatch, tmp_path, has_room):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path if has_room else tmp_path / "absent"))
    spool, pieces = Spool(), [bytes([i]) * 100_001 for i in range(8)]
    for piece in pieces:
        spool.write(piece)
    assert spool.read() == spool.read() == b"".join(pieces)
    assert not list(tmp_path.iterdir())
