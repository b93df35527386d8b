"""Code that changes a library is known as such, by whichever name it reaches that library."""

import pytest

from orchestrator.execution.reuse.meddling import list_meddlers


@pytest.mark.parametrize(
    ("code", "meddles"),
    [
        ("a = np\nb = a.linalg\nb.norm = abs", True),
        ("lib: object = np\nlib.tanh = abs", True),
        ("lib, n = np, 1\nlib.seterr = abs", True),
        ("for lib in (np, np.ma): lib.tanh = abs", True),
        ("def swap(lib): lib.tanh = abs\nswap(np)", True),
        ("import importlib\nimportlib.import_module('numpy').tanh = abs", True),
        ("lib = __import__('numpy')\nlib.tanh = abs", True),
        ("getattr(np, 'linalg').norm = abs", True),
        ("vars(np)['tanh'] = abs", True),
        ("y = np.zeros(3)\ny[0] = 1", False),
        ("def f(x): getattr(x, 'flags').writeable = True", False),
        ("class Net:\n    def __init__(self): self.dtype = np.float32", False),
    ],
)
def test_an_alias_hides_no_patch(tmp_path, code, meddles):
    (file := tmp_path / "model.py").write_text(f"import numpy as np\n{code}")
    assert (str(file) in list_meddlers(None, [str(file)])) == meddles
