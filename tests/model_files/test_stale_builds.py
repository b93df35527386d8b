"""A build is made again when anything that steered it has changed, and only then."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from orchestrator.model_files.builds import Builder
from orchestrator.specs.models import BuildSpec

from models import save_onnx

RECIPE = """
    import ctypes, os, pathlib, sqlite3, subprocess, sys
    def shell(line): return subprocess.check_output(["sh"], input=line, text=True)
    def read_natively(path):
        libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(9)
        libc.read(libc.open(os.fsencode(path), os.O_RDONLY), buffer, 8)
        return buffer.value.decode()
    def build(folder):
        with open("calls", "a") as calls:
            calls.write(".")
        (folder / "model").write_text(str({code}).strip())
        return folder / "model"
"""


class Recipe:
    """It builds a model that holds the value of some code."""

    def __init__(self, project, code, **keys):
        self.project, self.notices = project, []
        self._spec = BuildSpec(build=f"{project.write('recipes/make.py', RECIPE.format(code=code))}:build", **keys)

    def build(self, run_id="run"):
        return (
            Builder(Path, lambda: None, self.notices.append, run_id, "", dict(os.environ))
            .build(self._spec)
            .model.read_text()
        )

    def require_to_follow(self, change):
        change(1)
        assert (self.build(), self.build("another run"), self.count_calls()) == ("1", "1", 1)
        change(2)
        assert (self.build(), self.count_calls(), self.notices) == ("2", 2, [])

    def count_calls(self):
        return len((self.project / "recipes/calls").read_text())


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.heavy)


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("elsewhere/weights", "shell('cat ../else*/weights')"),
        heavy("recipes/weights", "read_natively('weights')"),
        heavy(".hidden/weights.pt", "read_natively('../.hidden/weights' + '.p' + 't')"),
        heavy("recipes/steps/{}", "shell('ls steps | tail -1')"),
        heavy("recipes/weights", "os.link('weights', folder / 'linked') or (folder / 'linked').read_text()"),
        heavy(
            "recipes/table",
            "subprocess.check_output([sys.executable, '-c', 'print(*open(\"ta\" \"ble\"))'], text=True)",
        ),
    ],
)
def test_a_build_follows_what_native_code_and_programs_read(project, file, code):
    Recipe(project, code).require_to_follow(lambda number: project.write(file.format(number), str(number)))


@pytest.mark.heavy
@pytest.mark.parametrize(
    "code",
    [
        "__import__('safetensors.numpy').numpy.load_file('w.safe' + 'tensors'.strip())['w'][0]",
        "__import__('onnxruntime').InferenceSession('w.on' + 'nx'.strip()).run(None, {})[0][0]",
        "__import__('torch').jit.load('w.t' + 's').w.item()",
        "sqlite3.connect('w.db').execute('pragma user_version').fetchone()[0]",
    ],
)
def test_a_build_follows_the_checkpoints_of_real_libraries(project, code):
    def save(number):
        save_file({"w": np.array([number])}, project / "recipes/w.safetensors")
        save_onnx(project / "recipes/w.onnx", f"g () => (int64[1] y) {{ y = Constant<value_ints=[{number}]>() }}")
        lines = [f"import sqlite3; sqlite3.connect('w.db').execute('pragma user_version = {number}')"]
        if "torch" in code:
            lines += ["import torch; m = torch.nn.Identity()", f"m.register_buffer('w', torch.tensor({number}))"]
            lines += ["torch.jit.script(m).save('w.ts')"]
        subprocess.run([sys.executable, "-c", "\n".join(lines)], cwd=project / "recipes", check=True)

    Recipe(project, code).require_to_follow(save)


def test_a_build_follows_a_file_that_it_looked_for_in_vain(project):
    recipe = Recipe(project, "1 + pathlib.Path('tuned').exists()")
    recipe.require_to_follow(lambda number: project.write("recipes/tuned" if number == 2 else "recipes/other", ""))


@pytest.mark.parametrize(
    "code",
    [
        "os.environ['NUMBER']",
        "shell('echo $NUMBER')",
        heavy("os.path.expandvars('$NUMBER')"),
        heavy("dict(os.environ)['NUMBER']"),
        heavy("os.getenvb(b'NUMBER').decode()"),
        heavy("chr(ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(('getenv', ctypes.CDLL(None)))(b'NUMBER')[0])"),
    ],
)
def test_a_build_follows_variables(project, monkeypatch, code):
    Recipe(project, code).require_to_follow(lambda number: monkeypatch.setenv("NUMBER", str(number)))


def test_a_variable_that_was_unset_counts_and_one_that_was_not_read_does_not(project, monkeypatch):
    recipe = Recipe(project, "os.getenv('NUMBER', 1)")
    assert recipe.build() == "1"
    monkeypatch.setenv("UNREAD", "2")
    assert (recipe.build(), recipe.count_calls()) == ("1", 1)
    monkeypatch.setenv("NUMBER", "2")
    assert recipe.build() == "2"


def test_no_value_of_a_variable_is_stored(project, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_CACHE", str(project / "cache"))
    monkeypatch.setenv("MY_TOKEN", "correct-horse")
    assert Recipe(project, "subprocess.call(['true', os.environ['MY_TOKEN']])").build() == "0"
    (receipt,) = (project / "cache").glob("builds/*/*/.built")
    assert "MY_TOKEN" in json.loads(receipt.read_text())["variables"][0]
    assert "horse" not in f"{receipt} {receipt.read_text()}"


@pytest.mark.parametrize("lists_files", [False, heavy(True)])
def test_a_build_that_cannot_be_watched_serves_one_run_unless_it_lists_its_files(project, monkeypatch, lists_files):
    project.write("site/sitecustomize.py", "import platform\nplatform.machine = lambda: 'unknown'")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(project / "site"), os.getenv("PYTHONPATH")])))
    weights = project.write("recipes/weights", "1")
    recipe = Recipe(project, "shell('cat weights')", files=[str(weights)] * lists_files)
    assert [recipe.build(run) for run in ("first", "first", "second")] == ["1"] * 3
    assert (recipe.count_calls(), bool(recipe.notices)) == ((1, False) if lists_files else (2, True))
    weights.write_text("2")
    assert recipe.build("third") == "2"


def point_link(project, number):
    project.write(f"recipes/{number}/weights", str(number))
    (project / "recipes/latest").unlink(missing_ok=True)
    (project / "recipes/latest").symlink_to(str(number))


def move_flag(project, number):
    project.write("recipes/flag", "") if number == 1 else (project / "recipes/flag").unlink()


def overwrite_oldest(project, number):
    project.write("recipes/steps/a", str(number))
    if number == 1:
        project.write("recipes/steps/b", "1")
    os.utime(project / "recipes/steps/a", (0, 0) if number == 1 else (2**32, 2**32))


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (point_link, "(pathlib.Path('latest').resolve() / 'weights').read_text()"),
        heavy(move_flag, "1 if os.path.lexists('flag') else 2"),
        heavy(overwrite_oldest, "max(pathlib.Path('steps').iterdir(), key=os.path.getmtime).read_text()"),
        heavy(
            lambda project, number: project.write("recipes/config", str(number)),
            "[text := open('config').read(), pathlib.Path('config').write_text(text)][0]",
        ),
    ],
)
def test_a_build_follows_what_it_only_looked_at_or_wrote_back(project, change, code):
    Recipe(project, code).require_to_follow(lambda number: change(project, number))


def test_a_file_that_is_replaced_during_a_build_is_not_taken_for_its_source(project):
    project.write("recipes/weights", "1")
    recipe = Recipe(project, "[open('weights').read(), open('../gate').read()][0]")
    os.mkfifo(project / "gate")
    with subprocess.Popen(["sh", "-c", "exec 3> gate; echo 2 > recipes/weights"], cwd=project.root):
        assert recipe.build() == "1"
    with subprocess.Popen(["timeout", "60", "sh", "-c", ": > gate"], cwd=project.root):
        assert recipe.build() == "2"
