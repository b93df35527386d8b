import pytest

from local_sshd import SSHD, local_sshd
from needs import require


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """Give the folder in which the machine behind `ssh` keeps its files."""
    return tmp_path_factory.mktemp("board")


@pytest.fixture(scope="module")
def ssh(board):
    require(SSHD, "OpenSSH's server")
    with local_sshd(board) as words:
        yield words
