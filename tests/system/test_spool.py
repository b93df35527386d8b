import numpy as np
import psutil
import pytest

from orchestrator.common.dtypes import TEXT
from orchestrator.system.spool import Spool


@pytest.mark.parametrize("has_room", [True, False])
def test_spools_give_back_all_that_each_was_given(monkeypatch, tmp_path, has_room):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path if has_room else tmp_path / "absent"))
    spools, pieces = [Spool(np.dtype("f4")) for _ in range(2)], [np.full(7**i, i, "f4") for i in (6, 1, 5, 6, 0)]
    for piece in pieces:
        for sign, spool in zip((1, -1), spools, strict=True):
            spool.append(sign * piece)
    assert spools[0].read().tolist() == (-spools[1].read()).tolist() == np.concatenate(pieces).tolist()
    assert not list(tmp_path.iterdir())


def test_a_spool_holds_text_too():
    spool = Spool(TEXT)
    for word in "ab":
        spool.append(np.full(10_000, word * 40, TEXT))
    assert spool.read()[[0, -1]].tolist() == ["a" * 40, "b" * 40]


def test_many_spools_write_each_byte_once_through_one_descriptor():
    process, piece = psutil.Process(), np.ones(100_000, np.uint8)
    descriptors, written = process.num_fds(), process.io_counters().write_chars
    spools = [Spool(piece.dtype) for _ in range(10)]
    for spool in spools * 20:
        spool.append(piece)
    assert process.num_fds() <= descriptors + 1
    assert process.io_counters().write_chars - written < 1.1 * 200 * piece.size
