"""The far end's code, on the oldest Python and numpy that it must run on."""

import ast
import subprocess
import tomllib

import pytest

from far_ends import old
from project import ROOT, echoing

_PATTERNS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
_PLACES = subprocess.check_output(["bash", "-c", f"echo {' '.join(_PATTERNS)}".replace("/**", "")], text=True).split()
FILES = sorted(
    str(file.relative_to(ROOT))
    for place in map(ROOT.joinpath, _PLACES)
    for file in (place.rglob("*.py") if place.is_dir() else [place])
)
# Only the worker imports these, since they validate options with Pydantic.
_NEED_PYDANTIC = {f"orchestrator/runtimes/{name}.py" for name in ("options", "registry", "command/output_files")}
MODULES = [
    file.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in FILES if file not in _NEED_PYDANTIC
]


@pytest.mark.heavy
def test_it_imports_with_numpy_alone_and_needs_no_file_that_isnt_listed(project):
    code = f"""
        import importlib, sys
        def f(x):
            listed = [importlib.import_module(name) for name in {MODULES}]
            others = {{x for name, x in sys.modules.items() if name.startswith("orchestrator.")}} - set(listed)
            assert all(hasattr(each, "__path__") for each in others), others
            return x
    """
    project.write("code.py", code)
    run = project.run([echoing("f", environment=old("numpy==1.19.5"), benchmark={"iterations": 3})])
    assert run.code == 0, run.stderr
    assert run["f"]["used"]["environment"]["numpy"] == "1.19.5"


@pytest.mark.parametrize("file", FILES)
def test_it_has_nothing_that_fails_only_once_it_is_called(file):
    """Such as `isinstance(x, int | str)` and `zip(a, b, strict=True)`."""
    for call in (node for node in ast.walk(ast.parse((ROOT / file).read_text())) if isinstance(node, ast.Call)):
        name = getattr(call.func, "id", None)
        assert not (name == "isinstance" and isinstance(call.args[1], ast.BinOp)), call.lineno
        assert not (name == "zip" and call.keywords), call.lineno
