import numpy as np
import pytest

from project import passing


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
