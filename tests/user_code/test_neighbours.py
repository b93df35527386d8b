"""A module beside the user's code comes before a library of its name, for that code alone."""

import pytest

from models import SAMPLE, save_chain
from project import echoing

TRIPLED = {"expected": {"y": [9, 12]}}
IMPORTS = {
    "statement": "import {0}\ndef f(x): return x * {0}.FACTOR",
    "late": "def f(x):\n    from {0} import FACTOR\n    return x * FACTOR",
    "by_name": "import importlib\ndef f(x): return x * importlib.import_module('{0}').FACTOR",
}
NEIGHBOURS = ("mine.py", "statistics.py", "numpy.py", "threadpoolctl.py", "onnx/__init__.py", "email/__init__.py")
EXPORT = """
def export(folder):
    import mine
    import onnx
    graph = f"g (float[2] x) => (float[2] y) {{ k = Constant<value_float={mine.FACTOR}.0>() y = Mul(x, k) }}"
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + graph), folder / "m.onnx")
    return folder / "m.onnx"
"""


@pytest.fixture
def env(project):
    project.write("site/mine.py", "FACTOR = 1")
    return {"PYTHONPATH": str(project / "site")}


@pytest.mark.grid
@pytest.mark.parametrize("environment", [None, {}], ids=["worker", "far"])
def test_a_neighbour_comes_first_and_the_libraries_still_work(project, env, environment):
    project.write("elsewhere/code.py", IMPORTS["statement"].format("mine"))
    installed = echoing("f", "installed", model="elsewhere/code.py:f")
    graph = {"model": save_chain(project / "m.onnx"), "inputs": SAMPLE, "reference": {"runtime": "onnx"}}
    cases = [installed]
    for neighbour in NEIGHBOURS:
        name = neighbour.partition("/")[0].removesuffix(".py")
        project.write(neighbour, "FACTOR = 3")
        for way, text in IMPORTS.items():
            project.write(f"{way}_{name}.py", text.format(name))
            cases.append(echoing("", f"{way} {name}", model=f"{way}_{name}.py:f", **TRIPLED))
        cases.append({"name": f"a graph after {name}", **graph})
    cases.append(installed | {"name": "installed again"})
    run = project.run({"defaults": {"environment": environment}, "cases": cases}, "-j", 1, "--strict", env=env)
    assert run.code == 0, run.stderr


@pytest.mark.heavy
def test_no_doubt_arises_where_no_wrong_copy_is_used(project, env):
    project.write("site/probing.py", "try: import optional\nexcept ImportError: optional = None")
    project.write("other/optional.py", "def f(x): return x")
    project.write("tools/scipy.py", "raise RuntimeError")
    project.write("tools/mine.py", "raise RuntimeError")
    project.write("yaml.py", "import yaml\ndef f(x): return x * yaml.safe_load('1')")
    project.write("random.py", "raise RuntimeError")
    project.write("probes.py", "import probing, scipy.stats\ndef f(x): return x * (probing.optional is None)")
    project.write("other/uses.py", IMPORTS["statement"].format("mine"))
    project.write("extends.py", "import sys\ndef f(x):\n    sys.path.insert(0, 'tools')\n    return x")
    files = "other/optional.py", "other/uses.py", "probes.py", "yaml.py", "extends.py"
    run = project.run([echoing("", file, model=f"{file}:f") for file in files], "-j", 1, "--strict", env=env)
    assert run.code == 0, run.stderr


@pytest.mark.heavy
def test_an_installed_library_gets_the_checkout_and_so_does_a_pickle(project, env):
    project.write("site/wrapper.py", IMPORTS["late"].format("mine"))
    project.write("mine.py", "FACTOR = 3")
    project.write("wraps.py", "from wrapper import f")
    project.write("unpickles.py", "import pickle\ndef f(x): return x * pickle.loads(b'cmine\\nFACTOR\\n.')")
    project.write("elsewhere/code.py", IMPORTS["statement"].format("mine"))
    cases = [echoing("", file, model=f"{file}:f", **TRIPLED) for file in ("wraps.py", "unpickles.py")]
    run = project.run([echoing("f", model="elsewhere/code.py:f"), *cases], "-j", 1, "--strict", env=env)
    assert run.code == 0, run.stderr


@pytest.mark.heavy
def test_a_build_is_made_again_once_a_neighbour_comes_first(project, env):
    project.write("recipe.py", EXPORT)
    cases = [echoing("", "built", model={"build": "recipe.py:export"})]
    assert project.run(cases, env=env).ends == {"built": "passed"}
    project.write("mine.py", "FACTOR = 3")
    assert "got 12, expected 4" in project.run(cases, env=env)["built"]["message"]


def test_each_side_has_its_own_namesake_and_shares_it_with_its_hook(project):
    for side, factor in (("old", 1), ("new", 3)):
        project.write(f"{side}/statistics.py", f"FACTOR = {factor}")
        project.write(
            f"{side}/code.py", "import statistics\ndef f(x):\n    f.seen = x\n    return x * statistics.FACTOR"
        )
    project.write("new/hook.py", "import code\ndef f(outputs, inputs): return code.f.seen")
    cases = [
        echoing("", "sides", model="new/code.py:f", expected=None, reference={"model": "old/code.py:f"}),
        echoing("", "hooked", model="new/code.py:f", postprocess="new/hook.py:f"),
    ]
    run = project.run(cases, "-j", 1, "--strict")
    assert "got 12, expected 4" in run["sides"]["message"] and run.ends["hooked"] == "passed", run.stderr
