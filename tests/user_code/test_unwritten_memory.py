"""Memory from `empty` starts as all one bits, and the libraries that look `empty` up still know it."""

import pytest

from project import echoing

CODE = """
    import ctypes, pathlib, pickle
    import numpy as np
    from numpy import empty, empty_like
    AT_IMPORT = empty(2)
    def ones(*arrays): return all((np.ravel(x, "K").view("u1") == 255).all() for x in arrays)
    def fresh(x):
        for size in (3, 5000): np.zeros(size)
        made = empty(3), empty((50, 100), "i4", "F"), empty_like(x), np.ma.empty(4).data, np.ndarray(5000), AT_IMPORT
        return x * ones(*made)
    def others(x):
        assert empty(2, object)[0] is None and empty(0).size == 0 and pickle.loads(pickle.dumps(empty)) is empty
        return x
    def unwritten(x): return empty_like(x)
    def timed(x):
        np.zeros(3)
        with pathlib.Path(__file__).with_name("seen.txt").open("a") as seen: print(ones(empty(3)), file=seen)
        return x
"""


def test_numpys(project):
    project.write("code.py", CODE)
    cases = [
        *map(echoing, ("fresh", "others", "unwritten")),
        echoing("timed", benchmark={"iterations": 4, "warmup": 0}),
    ]
    run = project.run(cases)
    assert list(run.ends.values()) == ["passed", "passed", "failed", "passed"], run.stderr
    assert "this NaN is memory that was never written" in run["unwritten"]["message"]
    assert (project / "seen.txt").read_text().split() == ["False"] * 5 + ["True"]


COMPILERS = """
    import numba, numpy as np, torch
    from torch import empty
    def _copy(x):
        y = torch.empty(x.shape, dtype=x.dtype)
        y.copy_(x)
        return torch.empty_like(x).copy_(x.new_empty(x.shape).copy_(y))
    class Copy(torch.nn.Module):
        def forward(self, x): return _copy(x)
    @numba.njit
    def _in_numba(x):
        y, z = np.empty(x.shape, x.dtype), np.empty_like(x)
        y[:] = z[:] = x
        return y

    def fresh(x):
        t = torch.ones(3)
        made = empty(3), torch.empty_like(t), t.new_empty(4), torch.empty_strided((2,), (1,))
        return x * all(each.isnan().all() for each in made)
    def in_numba(x): return _in_numba(x)
    def scripted(x): return torch.jit.script(Copy())(torch.tensor(x))
    def traced(x): return torch.jit.trace(Copy(), torch.tensor(x))(torch.tensor(x))
    def exported(x): return torch.export.export(Copy(), (torch.tensor(x),)).module()(torch.tensor(x))
    def compiled(x): return torch.compile(Copy(), backend="aot_eager", fullgraph=True)(torch.tensor(x))
    def _in_numpy(x):
        y = np.empty(x.shape)
        y[:] = x
        return y
    def compiled_numpy(x): return torch.compile(_in_numpy, backend="eager", fullgraph=True)(x)
    def symbolic(x): return torch.fx.symbolic_trace(lambda x: torch.empty_like(x).copy_(x))(torch.tensor(x))
    def mapped(x): return torch.vmap(lambda x: torch.empty_like(x).copy_(x))(torch.tensor(x))
    def on_meta(x):
        with torch.device("meta"): return x * torch.nn.Linear(2, 2).weight.is_meta
"""


@pytest.mark.heavy
def test_pytorchs_and_its_compilers(project):
    project.write("code.py", COMPILERS)
    names = "fresh", "in_numba", "scripted", "traced", "exported", "compiled", "symbolic", "mapped", "on_meta"
    run = project.cold().run(list(map(echoing, (*names, "compiled_numpy"))), "-j", 1)
    assert run.code == 0, run.stderr
