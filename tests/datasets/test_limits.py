import pytest
from PIL import Image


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


@pytest.mark.parametrize(("limit", "end"), [(5, "failed"), (7, "passed")])
def test_a_limit_that_leaves_one_class_of_sorted_data_is_a_doubt(project, limit, end):
    project.write("code.py", "def right(x): return (x > 5).astype(int)")
    dataset = {"format": "arrays", "inputs": {"x": list(range(12))}, "labels": [0] * 6 + [1] * 6, "limit": limit}
    run = project.run(
        [{"name": "a", "model": "code.py:right", "dataset": dataset, "compare": {"mode": "accuracy", "min": 1}}]
    )
    assert (run.ends["a"], "only samples of class 0" in run["a"]["message"]) == (end, end == "failed")
