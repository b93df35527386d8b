import pytest

from orchestrator.history.command import HistoryOptions, review_history


@pytest.fixture
def kept(tmp_path):
    return tmp_path / "kept"


@pytest.fixture
def review(kept, tmp_path):
    """Give a function that does what the `history` command does, on the folder `kept`."""

    return lambda **flags: review_history(HistoryOptions(kept, tmp_path / "trend", **flags), print)
