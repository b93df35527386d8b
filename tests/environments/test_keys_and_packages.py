import zipfile

import pytest

from orchestrator.common.errors import UsageError
from orchestrator.environments.packages import hash_local_package
from orchestrator.suite.loader import load_suite
from orchestrator.suite.variables import parse_command_line_value

from far_ends import OLD_IR, old
from models import SAMPLE, save_chain
from project import echoing, passing

COMMAND = {"model": None, "runtime": "command", "options": {"argv": ["true"]}}
HERE = {"environment": None}
RESIDENT = COMMAND | {"options": {"argv": ["true"], "resident": True}}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"environment": {"python": 3.1, "packages": ["a"]}}, "must be quoted"),
        ({"environment": {"python": "3.9"}}, "needs `packages`"),
        ({"environment": {"package": ["a"]}}, "did you mean 'packages'"),
        ({"environment": {"packages": []}}, "packages"),
        ({"environment": {"packages": ["--index-url=x"]}}, "must be a requirement"),
        ({"environment": {"launch": ["ssh board {command}"]}}, "starts with a program"),
        ({"environment": {"launch": ["ssh", {"command": None}]}}, "put them in quotes"),
        ({"environment": {"variables": {"A=B": 1}}}, "name of an environment variable"),
        ({"environment": {"variables": {"A": "\0"}}}, "NUL"),
        ({"benchmark": {"max_growth": 20}}, "with its unit"),
        (COMMAND | {"benchmark": {"max_growth": "1MiB"}}, "needs `resident: true`"),
        (RESIDENT | {"benchmark": {"requests": 2}}, "one batch at a time"),
        (COMMAND | {"options": {"argv": ["ssh"], "resident": True}, "benchmark": {"max_growth": "1MiB"}}, "ssh itself"),
    ],
)
def test_a_mistake_is_named(project, keys, words):
    project.write("code.py", "")
    with pytest.raises(UsageError, match=words):
        load_suite(project.write("suite.yaml", [echoing("f", **keys)]), {})


def test_an_axis_named_environment_holds_environments(project):
    named = passing("named", matrix={"environment": ["staging"]}, description="${environment}")
    with pytest.raises(UsageError, match="must be a mapping"):
        load_suite(project.write("a.yaml", [named]), {})
    newer = echoing("newer", matrix={"environment": [None, {"variables": {"A": 1}}]})
    here, there = load_suite(project.write("b.yaml", [newer]), {}).cases
    assert here.plan.model.environment is None and there.plan.model.environment.variables == {"A": "1"}


def test_an_environment_with_nothing_to_run_is_named(project):
    suite = load_suite(project.write("suite.yaml", [passing("a", environment={"variables": {"A": 1}})]), {})
    assert "`environment` has no effect" in str(suite.warnings)


def test_var_gives_a_list_only_to_a_variable_that_holds_one(project):
    suite = {"vars": {"all": [1], "text": ""}, "cases": [passing("a${v}${text}", matrix={"v": "${all}"})]}
    given = {"all": parse_command_line_value("[1.20, 1.22.0]"), "text": parse_command_line_value("[x,y]")}
    ids = [case.id for case in load_suite(project.write("suite.yaml", suite), given).cases]
    assert ids == ["a1.20[x,y][v=1.20]", "a1.22.0[x,y][v=1.22.0]"]


def save_wheel(project, factor):
    (project / "my dist").mkdir(exist_ok=True)
    with zipfile.ZipFile(project / "my dist/scaling-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("scaling.py", f"FACTOR = {factor}")
        wheel.writestr("scaling-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: scaling\nVersion: 1\n")
        wheel.writestr("scaling-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("scaling-1.dist-info/RECORD", "")


@pytest.mark.heavy
def test_packages_are_made_once_and_again_when_a_wheel_changes(project):
    project.write("code.py", "def f(x):\n    import scaling\n    return x * scaling.FACTOR\ng = f")
    project.write("shadow/scaling.py", "FACTOR = 1")
    made = {"packages": ["my dist/scaling-1-py3-none-any.whl"]}
    cases = [echoing("f", environment=made), echoing("g", environment=made)]
    env = {"ORCHESTRATOR_CACHE": str(project / "cache"), "PYTHONPATH": str(project / "shadow")}
    save_wheel(project, 1)
    assert project.run(cases, "-j", 2, env=env).code == 0
    assert len(list(project.root.glob("cache/environments/*/bin"))) == 1
    assert project.run(cases[:1], env=env | {"UV_NO_INDEX": "1", "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}).code == 0
    save_wheel(project, 2)
    script = "import sys, numpy, scaling; numpy.save(sys.argv[1] + '/y.npy', [scaling.FACTOR])"
    command = COMMAND | {"options": {"argv": ["python", "-c", script, "{outputs}"]}, "expected": {"y": [2]}}
    command["environment"] = made | {"variables": {"PATH": "${env:PATH}"}}
    run = project.run([cases[0], cases[1] | command], env=env)
    assert run.ends == {"f": "failed", "g": "passed"}


@pytest.mark.heavy
def test_a_project_is_built_from_its_sources_alone_and_no_pin_is_overruled(project):
    project.write("pyproject.toml", '[project]\nname = "scaling"\nversion = "1"\n')
    project.write("src/scaling/__init__.py", "from scaling.factor import FACTOR")
    project.write("src/scaling/factor.py", "FACTOR = 1")
    project.write("build/lib/scaling/factor.py", "FACTOR = 1")
    project.write("code.py", "def f(x):\n    import scaling\n    return x * scaling.FACTOR\ng = f")
    project.write(".overrides", "six==1.17.0")
    cases = [echoing(name, environment={"packages": [".", "six==1.16.0"]}) for name in "fg"]
    env = {"ORCHESTRATOR_CACHE": str(project / ".cache"), "UV_OVERRIDE": str(project / ".overrides")}
    for _ in range(2):
        assert project.run(cases, "-j", 1, env=env)["g"]["used"]["environment"]["packages"] == "six==1.16.0"
    assert len(list(project.root.glob(".cache/environments/*/bin"))) == 1
    (project / "src/scaling/factor.py").unlink()
    assert project.run(cases[:1], env=env).ends == {"f": "run"}


PLUGIN = """
import orchestrator

class Settings(orchestrator.Options):
    factor: float

class Scale(orchestrator.Runtime):
    Options, needs_model = Settings, False

    def infer(self, inputs):
        self.warnings.append("a doubt")
        return {"y": inputs["x"] * self.request.options.model_dump()["factor"]}
"""


@pytest.mark.heavy
def test_a_plugin_runs_where_it_is_installed(project):
    project.write("site/scale.py", PLUGIN)
    project.write("site/scale-1.dist-info/METADATA", "Name: scale\nVersion: 1\n")
    project.write("site/scale-1.dist-info/entry_points.txt", "[orchestrator.runtimes]\nscale = scale:Scale\n")
    keys = {"model": None, "runtime": "scale", "options": {"factor": 1}}
    cases = [echoing("there", **keys, environment={}), echoing("absent", **keys, environment={"packages": "numpy"})]
    run = project.run(cases, env={"PYTHONPATH": str(project / "site")})
    assert run.ends == {"there": "passed", "absent": "load"}, run.stderr
    assert run["there"]["warnings"] == ["a doubt [from-runtime]"]


@pytest.mark.heavy
def test_audit_calibrate_and_a_cluster_take_a_far_side(project):
    case = {"name": "a", "model": save_chain(project / "m.onnx", **OLD_IR), "inputs": SAMPLE}
    project.write("suite.yaml", [case | {"environment": old("onnxruntime==1.17.3", "numpy<2"), "reference": HERE}])
    assert project.cli("audit", "suite.yaml", out="audited").code == 0
    assert project.cli("calibrate", "suite.yaml", out="calibrated").code == 0
    assert project.cli("run", "suite.yaml", "--cluster", "local", out="out")["a"]["used"]["version"] == "1.17.3"


def test_variables_and_threads_reach_only_their_side(project):
    code = """
        import os, threadpoolctl
        def f(x):
            return [float(os.environ.get("A", 0)), *(x["num_threads"] for x in threadpoolctl.threadpool_info()[:1])]
    """
    project.write("code.py", code)
    there = {"variables": {"A": 3, "OMP_NUM_THREADS": 1}}
    cases = [
        echoing("f", "there", environment=there, expected={"y": [3, 1]}),
        echoing("f", "here", threads=1, expected={"y": [0, 1]}),
        echoing("f", "inherited", environment=there, expected=None, reference={}),
        echoing("f", "apart", environment=there, expected=None, reference={"environment": None}),
    ]
    ends = project.run(cases, "-j", 1).ends
    assert ends == {"there": "passed", "here": "passed", "inherited": "passed", "apart": "failed"}


@pytest.mark.parametrize(
    ("files", "count"),
    [
        (["reports/__init__.py"], True),
        (["mine/templates/summary.html"], True),
        (["out/summary.html", "out/results.json"], False),
        (["past/20270102T100000Z-0123456789ab-1.json"], False),
    ],
)
def test_a_projects_sources_leave_out_only_what_runs_made(project, files, count):
    project.write("pyproject.toml", "")
    before = hash_local_package(str(project.root))
    for file in files:
        project.write(file, "")
    assert (hash_local_package(str(project.root)) != before) == count
