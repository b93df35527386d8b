import json
import os
import subprocess
from pathlib import Path

import pytest

from orchestrator.model_files.recipe_process import RECEIPT

from models import SAMPLE, save_chain
from needs import require_mounts
from project import COMMAND, eventually, passing

RECIPE = """
    import pathlib, shutil, time
    HERE = pathlib.Path(__file__).parent

    def copy(folder, source=HERE / "m.onnx", note=""):
        with (HERE / "calls").open("a") as calls:
            calls.write(note)
        (folder / "m.onnx").write_bytes(b"half")
        while (HERE / "stall").exists():
            time.sleep(0.05)
        time.sleep(1.2 if note == "slow" else 0)
        return shutil.copy(source, folder / "m.onnx")
"""


def built(name, **args):
    return {"name": name, "model": {"build": "code.py:copy", "args": args}, "inputs": SAMPLE, "compare": "range"}


@pytest.mark.heavy
def test_builds_nest_are_cached_and_do_not_count_against_the_timeout(project):
    save_chain(project / "m.onnx")
    project.write("code.py", RECIPE)
    inner = {"build": "code.py:copy", "args": {"note": "slow"}}
    cases = [{**built(name, source=inner, note=f"-{name}"), "timeout": 1} for name in "ab"]
    for each in (project, project.cold()):
        assert each.run(cases, "-j", 2).code == 0
        assert sorted((project / "calls").read_text().split("-")) == ["a", "b", "slow"]
    project.write("code.py", RECIPE + "    # edited\n")
    project.run(cases[:1])
    assert (project / "calls").read_text().count("slow") == 2


@pytest.mark.heavy
def test_a_killed_build_leaves_no_half_model(project):
    save_chain(project / "m.onnx")
    project.write("code.py", RECIPE)
    project.write("stall", "")
    with project.running([built("a", note="x")]):
        eventually(lambda: list(Path(os.environ["ORCHESTRATOR_CACHE"]).glob("builds/*.partial/m.onnx")))
    (project / "stall").unlink()
    assert project.run([built("a", note="x")]).code == 0


BECOMES_ITS_NUMBER = """
    import glob, os, pathlib, subprocess
    def made(folder, number):
        with open("calls", "a") as calls:
            calls.write(".")
        (folder / "m.sh").write_text(f'echo {number} > "$1/y.bin"')
        return folder / "m.sh"
    def read(path): return pathlib.Path(path).read_text()
    def unseen(path): return subprocess.check_output(["sh"], input=f"cat {path}", text=True)
"""

# What a recipe gets its number from: the file that holds it, the suite's keys, and the recipe's code.
SOURCES = {
    "argument": ("recipes/weights/part", {"args": {"checkpoint": {"folder": "weights"}}}, "unseen('weights/part')"),
    "files": ("recipes/named", {"files": ["recipes/named"]}, "unseen('named')"),
    "neighbour": ("recipes/neighbour.py", {}, "__import__('neighbour') and unseen('neighbour.py')"),
    "library": ("site/library-1.dist-info/METADATA", {}, "__import__('library').VERSION"),
    "elsewhere": ("configs/config", {}, "read('../configs/config')"),
    "to_update": ("recipes/state", {}, "open('state', 'r+').read()"),
    "program": ("recipes/table", {}, "subprocess.check_output('cat table', shell=True, text=True)"),
    "native": ("recipes/w.safetensors", {}, "unseen('w.safetensors')"),
    "listed": ("recipes/steps/{}", {}, "max(glob.glob('steps/*'))[-1]"),
}


@pytest.mark.heavy
def test_a_build_follows_all_that_went_into_it(project):
    project.write("site/library.py", "from importlib import metadata\nVERSION = metadata.version('library')")
    project.write("site/library-1.dist-info/top_level.txt", "library")
    cases = []
    for name, (_, keys, code) in SOURCES.items():
        recipe = f"{BECOMES_ITS_NUMBER}    def build(folder, **args): return made(folder, {code})"
        project.write(f"recipes/{name}_recipe.py", recipe)
        options = {"argv": ["sh", "{model}", "{outputs}"], "format": "bin", "outputs": {"y": {"dtype": "uint8"}}}
        model = {"build": f"recipes/{name}_recipe.py:build", **keys}
        cases.append({"name": name, "model": model, "runtime": "command", "options": options, "inputs": {"x": [0]}})

    def builds_after_a_run_with(number):
        for name, (file, _, _) in SOURCES.items():
            text = f"Name: library\nVersion: {number}" if name == "library" else str(number)
            project.write(file.format(number), text)
        suite = {"defaults": {"expected": {"y": list(f"{number}\n".encode())}}, "cases": cases}
        run = project.run(suite, "-j", 2, env={"PYTHONPATH": str(project / "site")})
        assert run.ends == dict.fromkeys(SOURCES, "passed")
        return len((project / "recipes/calls").read_text()) / len(SOURCES)

    assert builds_after_a_run_with(1) == 1
    project.write("recipes/unrelated.txt", "")
    assert [builds_after_a_run_with(number) for number in (1, 2)] == [1, 2]


def test_our_own_sources_are_no_input_of_a_build(project):
    recipe = "    def build(folder): return traceback.format_stack() and shutil.copy('m.onnx', folder)"
    project.write("code.py", f"    import shutil, traceback\n{recipe}")
    save_chain(project / "m.onnx")
    run = project.run([{**built("a"), "model": {"build": "code.py:build"}}], env={"ORCHESTRATOR_CACHE": "cache"})
    (receipt,) = (project / "cache").glob(f"builds/*/*/{RECEIPT}")
    read = {Path(file).name for file in json.loads(receipt.read_bytes())["fingerprint"]["files"]}
    assert (run.code, read) == (0, {"code.py", "m.onnx"})


def test_a_build_that_hangs_or_crashes_costs_its_case(project):
    project.write("code.py", "import os, time\ndef aborts(folder): os.abort()\ndef hangs(folder): time.sleep(300)")
    cases = [{**built(name), "model": {"build": f"code.py:{name}"}} for name in ("hangs", "aborts")]
    run = project.run([*cases, passing("next")], "--setup-timeout", 4)
    assert list(run.ends.values()) == ["timeout", "crash", "passed"]


def test_a_build_that_nothing_has_used_for_a_month_is_removed(project):
    save_chain(project / "m.onnx")
    project.write("code.py", RECIPE)
    env = {"ORCHESTRATOR_CACHE": str(project / ".cache")}
    assert project.run([built(name, note=name) for name in "ab"], "-j", 1, env=env).code == 0
    for receipt in project.root.glob(f".cache/builds/*/*/{RECEIPT}"):
        os.utime(receipt.parent, (0, 0))
    assert project.run([built("a", note="a")], env=env).code == 0
    assert ((project / "calls").read_text(), len(list(project.root.glob(".cache/builds/*/*/m.onnx")))) == ("ab", 1)


@pytest.mark.heavy
def test_a_full_disk_is_named(project):
    require_mounts()
    project.write("recipe.py", "def build(folder):\n    (folder / 'm.onnx').write_bytes(bytes(10**5))")
    project.write("suite.yaml", [{"name": "a", "model": {"build": "recipe.py:build"}, "expected": {"y": [1]}}])
    script = 'mkdir small && mount -t tmpfs -o size=16k none small && ORCHESTRATOR_CACHE=small exec "$@"'
    argv = ["unshare", "-rm", "sh", "-c", script, "-", *COMMAND, "run", "suite.yaml"]
    done = subprocess.run(argv, cwd=project.root, capture_output=True, text=True)
    assert (done.returncode, "the cache's disk is full; make room" in done.stderr) == (3, True), done.stderr
