import os
import time

import pytest

from project import passing

DIGEST = "0123456789abcdef0123"
OURS = [f"builds/f-{DIGEST}/{DIGEST}/m.onnx", f"environments/{DIGEST}/bin/python", f"results/{DIGEST}/{DIGEST}.zip"]
THEIRS = [
    "notes.txt",
    "results/monday.csv",
    "results/v1/a.zip",
    "hub/models--a--b/refs/main",
    "files/a",
    f"builds/{DIGEST * 2}/1.0",
]


@pytest.fixture
def cache(checkout):
    folder = checkout.root.parents[1] / "cache"
    for name in (*OURS, *THEIRS):
        checkout.write(folder / name, "x" * 1000)
    return folder


def age(cache, days):
    for path in cache.rglob("*"):
        os.utime(path, (time.time() - days * 86400,) * 2)


def list_left(cache):
    return [name for name in (*OURS, *THEIRS) if (cache / name).exists()]


def test_pruning_removes_what_is_old_and_ours(checkout, cache):
    age(cache, 3)
    os.utime(cache / f"environments/{DIGEST}")
    listing = checkout.cli("cache").stdout
    assert "3.0 kB" in listing and "3 days  built models" in listing and "0 days  environments" in listing
    assert "removed 0 items" in checkout.cli("cache", "--prune", 4).stderr
    assert "removed 2 items, 2.0 kB" in checkout.cli("cache", "--prune", 2).stderr
    assert list_left(cache) == [OURS[1], *THEIRS]
    assert "empty" in checkout.cli("cache", "--prune", 0).stdout and list_left(cache) == THEIRS
    assert [checkout.cli("cache", "--prune", days).code for days in ("-1", "nan", "soon")] == [2, 2, 2]


@pytest.mark.parametrize("days", [29, 31])
def test_a_run_prunes_after_thirty_days(checkout, cache, days):
    age(cache, days)
    assert checkout.run([passing("a")]).code == 0
    assert list_left(cache) == [*OURS * (days < 30), *THEIRS]
