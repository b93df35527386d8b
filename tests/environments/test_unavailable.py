"""`if_unavailable: skip` skips what could work on another machine, and no mistake."""

import sys
import zipfile

import numpy as np
import pytest

from orchestrator.common.errors import CaseError
from orchestrator.environments.packages import make_environment

from models import SAMPLE, save_chain
from tflite_models import save_tflite

UNREACHABLE = {"launch": ["sh", "-c", "exit 255"]}
LITE = {"model": "m.tflite", "device": "npu"}
SKIPPED = {
    "a GPU": {"device": "cuda:63"},
    "a provider of another build": {"device": "coreml"},
    "an NPU": {"runtime": "openvino", "device": "npu:63"},
    "a vendor's delegate": LITE | {"options": {"delegate": "libethosu_delegate.so"}},
    "a delegate in a vendor's folder": LITE | {"options": {"delegate": "/opt/no-such-vendor/libown.so"}},
    "a launcher": {"environment": {"launch": ["no-such-launcher"]}},
    "a board": {"environment": UNREACHABLE, "device": "cuda"},
    "a Python": {"environment": {"python": "./absent/python"}},
}
MISTAKES = {
    "misspelt": {"device": "cdua"},
    "a second CPU": {"device": "cpu:1"},
    "misspelt on a board": {"environment": UNREACHABLE, "device": "cdua"},
    "misspelt in the reference": {"device": "cuda:63", "reference": {"device": "cdua"}},
    "misspelt at a far end": {"environment": {}, "device": "cdua"},
    "misspelt for a build": {"model": {"build": "code.py:export"}, "device": "cdua"},
    "another runtime's device": {"runtime": "openvino", "device": "cuda"},
    "only a CPU": {"runtime": "onnx", "device": "cuda"},
    "a function": {"model": "code.py:f", "device": "cuda"},
    "no delegate": LITE,
    "a misspelt delegate": LITE | {"options": {"delegate": "libethsou_delegate.so"}},
    "a delegate that is no library": LITE | {"options": {"delegate": "code.py"}},
    "a script that fails": {"environment": {"launch": ["sh", "-c", ". ./setpu.sh && {command}"]}},
    "a script that does nothing": {"environment": {"launch": ["true"]}},
    "a script that can't be run": {"environment": {"launch": ["./code.py"]}},
    "a script with no interpreter": {"environment": {"launch": ["./orphan"]}},
    "a line as a launcher": {"environment": {"launch": ["sh -c"]}},
    "a line as a command": {"runtime": "command", "options": {"argv": ["sh board.sh"]}},
    "a Python with no numpy": {"environment": {"python": "./bare"}},
    "a project that doesn't build": {"environment": {"packages": ["./broken"]}},
}


def test_only_what_another_machine_may_have_is_skipped(project):
    code = "import shutil\ndef f(x): return x\ndef export(folder): return shutil.copy('m.onnx', folder)"
    project.write("code.py", code)
    project.write("orphan", "#!/no/such/shell").chmod(0o755)
    project.write("bare", f'#!/bin/sh\nexec {sys.executable} -S "$@"').chmod(0o755)
    project.write("broken/pyproject.toml", "this is not toml")
    save_tflite(project / "m.tflite", np.eye(2))
    defaults = {"model": save_chain(project / "m.onnx"), "inputs": SAMPLE, "compare": "range"}
    cases = [{"name": name, **keys} for name, keys in (SKIPPED | MISTAKES).items()]
    run = project.run({"defaults": defaults | {"if_unavailable": "skip"}, "cases": cases}, "-j", 1)
    assert run.ends == dict.fromkeys(SKIPPED, "skipped") | dict.fromkeys(MISTAKES, "load"), run.stderr
    assert "did you mean 'cuda'" in run["misspelt on a board"]["message"]


@pytest.fixture
def index(project, monkeypatch):
    """A folder of wheels, in place of an index."""
    (project / "wheels").mkdir()
    for name, version, needs in (("numpy", 1, ""), ("pinned", 1, ""), ("pinned", 2, ""), ("user", 1, "pinned==1")):
        with zipfile.ZipFile(project / f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
            info, requires = f"{name}-{version}.dist-info", needs and f"Requires-Dist: {needs}\n"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    settings = project.write("uv.toml", f'no-index = true\nfind-links = ["{project / "wheels"}"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(settings))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("ORCHESTRATOR_CACHE", str(project / "cache"))
    return settings


@pytest.mark.parametrize(
    ("packages", "reason"), [(["pinned==3"], "unavailable"), (["pinned==2", "user"], "load"), (["pinned=1"], "load")]
)
def test_pins_that_clash_are_no_absence(index, packages, reason):
    with pytest.raises(CaseError) as raised:
        make_environment(packages, None)
    assert raised.value.reason == reason, raised.value


@pytest.mark.parametrize("package", ["pinned==1", "user", "{}/wheels/pinned-1-py3-none-any.whl"])
def test_an_overruled_pin_is_refused_and_not_kept(project, index, package):
    packages, plain = [package.format(project.root), "pinned==9; python_version < '3'"], index.read_text()
    index.write_text(plain + 'override-dependencies = ["pinned==2"]')
    with pytest.raises(CaseError, match="came out wrong") as raised:
        make_environment(packages, None)
    assert raised.value.reason == "load"
    index.write_text(plain)
    make_environment(packages, None)
    assert [each.name for each in project.root.glob("cache/**/pinned-*.dist-info")] == ["pinned-1.dist-info"]


def test_uvs_relative_paths_start_from_our_folder_and_its_project_is_ignored(project, index, monkeypatch):
    monkeypatch.chdir(project.write("my work/limits.txt", "pinned<2").parent)
    project.write("my work/uv.toml", 'override-dependencies = ["pinned==2"]')
    monkeypatch.delenv("UV_CONFIG_FILE")
    for name, value in {"UV_CONSTRAINT": "limits.txt", "UV_CACHE_DIR": ".uv", "UV_FIND_LINKS": "../wheels"}.items():
        monkeypatch.setenv(name, value)
    make_environment(["pinned"], None)
    assert [path.name for path in project.root.rglob("cache/**/pinned-*.dist-info")] == ["pinned-1.dist-info"]
    assert (project / "my work/.uv").is_dir()


def test_a_board_that_goes_away_before_a_retry_skips_no_failure(project):
    project.write("code.py", "def f(x): return x + 1")
    once = {"launch": ["sh", "-c", "mkdir reached || exit 255; {command}"]}
    case = {"name": "a", "model": "code.py:f", "inputs": {"x": [1.0]}, "expected": {"y": [1.0]}, "environment": once}
    assert project.run([case | {"retries": 1, "if_unavailable": "skip"}]).ends == {"a": "failed"}
