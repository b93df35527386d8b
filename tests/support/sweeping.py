"""Writes cases on small kernels, for the tests of sweeps, layouts and mode `rounding`."""

PLAIN = """
    import numpy as np
    def double(x): return x * 2
    def total(x): return x.sum(-1)
    def peak(x): return x.max(-1)
    def add(a, b): return a + b
    def matmul(a, b): return a @ b
"""
VECTOR, TABLE = ({"x": ["n"]}, {"n": [1, 100]}), ({"x": ["rows", "columns"]}, {"rows": [1, 4], "columns": [1, 100]})
PRODUCT = {"a": ["m", "k"], "b": ["k", "n"]}, {"m": [1, 6], "k": [1, 100], "n": [1, 6]}


def sweep(kernel, reference="double", over=VECTOR, dtype="float32", name=None, case=None, **keys):
    """Return a sweep of a function of ours.py. Its reference is in plain.py, unless it names a file."""
    shapes, sizes = over
    return {
        "name": name or kernel,
        "model": f"ours.py:{kernel}",
        "reference": {"model": reference if ":" in reference else f"plain.py:{reference}"},
        "inputs": {x: {"random": "normal", "shape": shape, "dtype": dtype} for x, shape in shapes.items()},
        "sweep": {"sizes": sizes, **keys},
        **(case or {}),
    }


def run_kernels(project, code, cases, *words):
    project.write("plain.py", PLAIN)
    project.write("ours.py", code)
    return project.run(cases, *words)


def smallest(run, case):
    return run[case]["sweep"]["smallest"]


def rerun(project, run, case):
    """Run a case's reproducer from another folder."""
    (project / "elsewhere").mkdir(exist_ok=True)
    away = type(project)(project / "elsewhere", project.is_cold)
    return away.cli("run", run.files(case) / "repro/suite.yaml", out="out")
