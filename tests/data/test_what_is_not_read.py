"""Images beyond a `limit`, files of unknown formats, and lines above a table."""

import numpy as np
import pytest
from PIL import Image

from project import passing


@pytest.mark.parametrize(
    ("limit", "names"),
    [(4, "cat/0 dog/0 owl/0 cat/1"), (5, "cat/0 dog/0 owl/0 cat/1 owl/1"), (6, "cat/0 cat/1 cat/2 dog/0 owl/0 owl/1")],
)
def test_a_limit_takes_from_each_class_in_turn(project, limit, names):
    for name in ("cat/0", "cat/1", "cat/2", "dog/0", "owl/0", "owl/1"):
        Image.new("RGB", (2, 2)).save(project.write(f"images/{name}.png", b""))
    project.write(
        "code.py", "def same(x): return x\ndef names(outputs, inputs, samples): return [x['name'] for x in samples]"
    )
    case = {"name": "a", "model": "code.py:same", "postprocess": "code.py:names", "compare": "exact"}
    case |= {"dataset": {"format": "images", "folder": "images", "limit": limit}}
    assert project.run([case | {"expected": {"y": [f"{name}.png" for name in names.split()]}}]).code == 0


@pytest.mark.parametrize(
    ("files", "keys", "end"),
    [
        ({"e/z.dat": "1"}, {}, "failed"),
        ({"e/Z.npy.gz": "1"}, {}, "failed"),
        ({"e/z.dat": "1"}, {"unchecked": "z"}, "passed"),
        ({"e/notes.md": "1", "e/y.png": "1"}, {}, "passed"),
        ({"e/w.dump": "1", "a/w.dump": "2"}, {}, "failed"),
        ({"e/run.log": "1", "a/run.log": "2"}, {}, "passed"),
    ],
)
def test_an_unread_file_is_a_doubt_if_it_holds_an_output(project, files, keys, end):
    for name in ("a/y.npy", "a/z.npy", "e/y.npy"):
        np.save(project.write(name, b""), [3, 4])
    for name, content in files.items():
        project.write(name, content)
    run = project.run([passing("a", actual="a", expected="e", **keys)])
    assert (run.ends["a"], "[unread-files]" in run["a"]["message"]) == (end, end == "failed")


def test_a_header_vouches_for_the_rows_below_a_title(project):
    project.write("headed.csv", "Scores of the board\ncat,dog\n0.5,0.5\n")
    project.write("bare.csv", "ERROR: rows 0-99 lost\n0.5,0.5\n")
    run = project.run([{"name": name, "actual": f"{name}.csv", "compare": "range"} for name in ("headed", "bare")])
    assert run.ends == {"headed": "passed", "bare": "failed"}


@pytest.mark.parametrize(("limit", "end"), [(5, "failed"), (7, "passed")])
def test_a_limit_that_leaves_one_class_of_sorted_data_is_a_doubt(project, limit, end):
    project.write("code.py", "def right(x): return (x > 5).astype(int)")
    dataset = {"format": "arrays", "inputs": {"x": list(range(12))}, "labels": [0] * 6 + [1] * 6, "limit": limit}
    run = project.run(
        [{"name": "a", "model": "code.py:right", "dataset": dataset, "compare": {"mode": "accuracy", "min": 1}}]
    )
    assert (run.ends["a"], "only samples of class 0" in run["a"]["message"]) == (end, end == "failed")
