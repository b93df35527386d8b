import os

import pytest

from local_sshd import SSHD, local_sshd


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """The folder in which the machine behind `ssh` keeps its files."""
    return tmp_path_factory.mktemp("board")


@pytest.fixture(scope="module")
def ssh(board):
    if not SSHD and not os.environ.get("CI"):
        pytest.skip("it needs OpenSSH's server")
    with local_sshd(board) as words:
        yield words
