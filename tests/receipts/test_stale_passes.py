"""Whatever a case reads, and however it does, a change to that must make it run again."""

import os
import random
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

from models import save_onnx
from needs import require
from project import echoing
from reusing import notes, outcomes, reuse, write_model

TWO = [echoing("f", name) for name in "ab"]  # They share a worker, so only the first sees an import.


def write(name, text):
    return lambda checkout, _: checkout.write(name, text)


def set_variable(name):
    return lambda _, monkeypatch: monkeypatch.setenv(name, "2")


def point_link(checkout, _):
    (checkout / "link").unlink()
    (checkout / "link").symlink_to("two")


def rewrite_unnoticed(checkout, _):
    status = (checkout / "gain").stat()
    checkout.write("gain", "2")
    os.utime(checkout / "gain", ns=(status.st_atime_ns, status.st_mtime_ns))


WAYS = {
    "at import": ("GAIN = open('gain').read()", "GAIN", rewrite_unnoticed),
    "remembered": ("read = functools.cache(lambda: open('gain').read())", "read()", write("gain", "2")),
    "remembered by a helper": ("import helper", "helper.read()", write("gain", "2")),
    "native": ("import sqlite3", "sqlite3.connect('a.db').execute('pragma user_version').fetchone()[0]", None),
    "numpy's own": ("", "np.fromfile('gain', sep=' ')[0]", write("gain", "2")),
    "absent": ("", "1 + os.path.exists('flag')", write("flag", "")),
    "absent to native code": ("", "2 + ctypes.CDLL(None).access(b'flag', 0)", write("flag", "")),
    "size": ("", "os.path.getsize('gain')", write("gain", "11")),
    "listed": ("", "len(glob.glob('steps/*'))", write("steps/b", "")),
    "hidden": ("", "len(os.listdir('steps'))", write("steps/.b", "")),
    "link": ("", "(HERE / 'link').resolve().read_text()", point_link),
    "newest": ("", "max(HERE / 'gain', HERE / 'two', key=os.path.getmtime).read_text()", lambda p, _: os.utime("two")),
    "by name": ("", "importlib.import_module('gain_' + 'one').GAIN", write("gain_one.py", "GAIN = 2")),
    "optional": ("try: from extra import GAIN\nexcept ImportError: GAIN = 1", "GAIN", write("extra.py", "GAIN = 2")),
    "in front of a library": (
        "import colorama",
        "getattr(colorama, 'GAIN', 1)",
        write("colorama/__init__.py", "GAIN = 2"),
    ),
    "by a pickle": ("import pickle", "pickle.loads(b'cgain_one\\nGAIN\\n.')", write("gain_one.py", "GAIN = 2")),
    "staged": (
        "import tempfile\nd = tempfile.mkdtemp()\nos.symlink(HERE, d + '/x')\nG = open(d + '/x/gain').read()",
        "G",
        write("gain", "2"),
    ),
    "in a pool": (
        "import concurrent.futures as c\nGAIN = c.ThreadPoolExecutor().submit(np.loadtxt, 'gain').result()",
        "GAIN",
        write("gain", "2"),
    ),
    "by an entry's time": (
        "",
        "1 + (next(os.scandir('steps')).stat().st_mtime < 9)",
        lambda *_: os.utime("steps/a", (0, 0)),
    ),
    "absent to a library": (
        "from pyarrow import fs",
        "1 + fs.LocalFileSystem().get_file_info('flag').is_file",
        write("flag", ""),
    ),
    "a link in native code": (
        "REAL = ctypes.create_string_buffer(4096)\nctypes.CDLL(None).realpath(b'link', REAL)",
        "open(REAL.value).read()",
        point_link,
    ),
    "variable": ("GAIN = os.getenv('GAIN', 1)", "GAIN", set_variable("GAIN")),
    "usual variable": ("", "os.environ.get('LINES', 1)", set_variable("LINES")),
    "all variables": ("ALL = dict(os.environ)", "ALL.get('TERM_GAIN', 1)", set_variable("TERM_GAIN")),
    "native variable": ("", "1 + bool(ctypes.CDLL(None).getenv(b'GAIN'))", set_variable("GAIN")),
}


@pytest.mark.grid("at import", "native", "optional")
@pytest.mark.parametrize("way", WAYS)
def test_a_change_to_what_code_read_runs_the_case_again(checkout, monkeypatch, way):
    import sqlite3

    def set_version(*_):
        with sqlite3.connect(checkout / "a.db") as database:
            database.execute(f"pragma user_version = {len(_) // 2 + 1}")
        database.close()

    setup, gain, change = WAYS[way]
    monkeypatch.delenv("LINES", raising=False)
    for name, text in {"two": "2", "gain": "1", "steps/a": "", "gain_one.py": "GAIN = 1"}.items():
        checkout.write(name, text)
    os.utime(checkout / "two", (0, 0))
    (checkout / "link").symlink_to("gain")
    set_version()
    checkout.write("helper.py", "import functools\nread = functools.cache(lambda: open('gain').read())")
    for name in ("code.py", "other.py"):
        write_model(checkout, gain, setup=setup, name=name)
    checkout.write("code.py", (checkout / "code.py").read_text() + "g = f")
    cases = [echoing("f", "a"), echoing("g", "b"), echoing("f", "c", model="other.py:f")]
    assert outcomes(reuse(checkout, cases)) == dict.fromkeys("abc", "passed")
    checkout.write("unread.py", "")
    assert outcomes(reuse(checkout, cases)) == dict.fromkeys("abc", "reused")
    (change or set_version)(checkout, monkeypatch)
    assert outcomes(reuse(checkout, cases)) == dict.fromkeys("abc", "failed")


@pytest.mark.grid("a program", "a socket")
@pytest.mark.parametrize("way", ["a program", "a native program", "a fork", "a socket", "a device", "its own input"])
def test_a_case_whose_reads_cannot_be_known_runs_and_says_why(checkout, way):
    with socket.create_server(("127.0.0.1", 0)) as server:
        setup, why = {
            "a program": ("subprocess.run(['true'])", "starts a program"),
            "a native program": ("ctypes.CDLL(None).system(b'true')", "starts a program"),
            "a fork": ("os.fork() or os._exit(0)", "starts a program"),
            "a socket": (f"LINK = socket.create_connection({server.getsockname()})", "opens a socket"),
            "a device": ("open('/dev/urandom', 'rb').read(1)", "reads /dev/urandom"),
            "its own input": (
                "n = open('count').read(); open('count', 'w').write(n + '.')",
                "changed after it was read",
            ),
        }[way]
        checkout.write("count", "")
        write_model(checkout, 1, setup=setup)
        write_model(checkout, 1, name="plain.py")
        cases = [echoing("f", "plain", model="plain.py:f"), *TWO]
        reuse(checkout, cases)
        run = reuse(checkout, cases)
    assert outcomes(run) == {"plain": "reused", "a": "passed", "b": "passed"}
    assert why in notes(run, "a") and why in notes(run, "b")


def test_only_the_cases_that_read_a_file_run_again_and_they_say_why(checkout):
    checkout.write("helper.py", "import logging\nLABELS, log = ['cat'], logging.getLogger('helper')")
    for name in "ab":
        checkout.write(f"{name}.txt", "1")
        read = f"helper.log.info('Reading.') or open('{name}.txt').read()"
        write_model(checkout, read, setup="import helper", name=f"{name}.py")
    cases = [echoing("f", name, model=f"{name}.py:f") for name in "ab"]
    reuse(checkout, cases)
    checkout.write("a.txt", "1.0")
    run = reuse(checkout, cases)
    assert outcomes(run) == {"a": "passed", "b": "reused"} and notes(run, "a") == "it ran again, since a.txt changed"
    checkout.write("a.txt", "1")
    assert outcomes(reuse(checkout, cases)) == {"a": "reused", "b": "reused"}


@pytest.mark.heavy
def test_a_file_among_the_args_counts_only_where_that_argument_is_not_another(checkout):
    code = "import functools\nread = functools.cache(lambda x: float(open(x).read()))\n"
    checkout.write("code.py", code + "def f(x, file='a'): return x * read(file)")
    for name in "ab":
        checkout.write(name, "1")
    cases = [*(echoing("f", name, options={"args": {"file": name}}) for name in "ab"), echoing("f", "by default")]
    reuse(checkout, cases)
    checkout.write("a", "2")
    assert outcomes(reuse(checkout, cases)) == {"a": "failed", "b": "reused", "by default": "failed"}


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("helper", "read"),
    [
        ("import functools, numpy\nload = functools.cache(numpy.loadtxt)", "helper.load('gain')"),
        ("KEPT = {'gains': []}", "(x := helper.KEPT['gains'], x or x.append(open('gain').read()))[0][0]"),
        ("GAIN = None", "helper.GAIN or setattr(helper, 'GAIN', open('gain').read()) or helper.GAIN"),
        ("class Kept: x = 0", "helper.Kept.x or setattr(helper.Kept, 'x', open('gain').read()) or helper.Kept.x"),
    ],
    ids=["cache", "list", "name", "class"],
)
def test_what_a_shared_module_keeps_for_another_counts_for_all_that_have_it(checkout, helper, read):
    checkout.write("helper.py", helper)
    checkout.write("gain", "1")
    for name in "ab":
        write_model(checkout, read, setup="import helper", name=f"{name}.py")
    cases = [echoing("f", name, model=f"{name}.py:f") for name in "ab"]
    reuse(checkout, cases)
    assert outcomes(reuse(checkout, cases)) == dict.fromkeys("ab", "reused")
    checkout.write("gain", "2")
    assert outcomes(reuse(checkout, cases)) == dict.fromkeys("ab", "failed")


@pytest.mark.heavy
def test_what_a_library_remembers_counts_for_all(checkout):
    site = checkout.root.parent / "site-packages"
    checkout.write(site / "mine.py", "import functools\n@functools.cache\ndef read(): return open('gain').read()")
    checkout.write("gain", "1")
    for name in "ab":
        write_model(checkout, "mine.read()", setup="import mine", name=f"{name}.py")
    cases, env = [echoing("f", name, model=f"{name}.py:f") for name in "ab"], {"PYTHONPATH": str(site)}
    reuse(checkout, cases, env=env)
    checkout.write("gain", "2")
    assert outcomes(reuse(checkout, cases, env=env)) == dict.fromkeys("ab", "failed")


@pytest.mark.heavy
def test_a_case_that_reads_what_another_writes_follows_it(checkout):
    cases = [echoing("f", "writes"), {"name": "reads", "actual": {"y": "y.npy"}, "expected": {"y": [1.0]}}]

    def run_with(value):
        write_model(checkout, f"np.save('y.npy', [{value}]) or 1")
        return outcomes(reuse(checkout, cases))

    assert run_with(1.0) == {"writes": "passed", "reads": "passed"}
    assert run_with(1.0) == {"writes": "reused", "reads": "reused"}
    assert run_with(2.0) == {"writes": "passed", "reads": "failed"}
    assert run_with(1.0) == {"writes": "passed", "reads": "passed"}


@pytest.mark.heavy
def test_native_code_of_the_users_own(checkout, monkeypatch):
    require(shutil.which("cc"), "a C compiler")

    def compile_library(name, code, *flags):
        checkout.write(f"{name}.c", f"#include <stdlib.h>\n#include <sys/stat.h>\n{code}")
        subprocess.run(["cc", "-shared", "-fPIC", f"{name}.c", "-o", f"lib{name}.so", *flags], check=True)

    compile_library("inner", "int inner(void) { return 1; }")
    for name in "ab":
        compile_library(
            name, "int inner(void); int gain(void) { return inner(); }", "-L.", "-linner", "-Wl,-rpath,$ORIGIN"
        )
        write_model(checkout, f"ctypes.CDLL(str(HERE / 'lib{name}.so')).gain()", name=f"{name}.py")
    cases = [echoing("f", name, model=f"{name}.py:f") for name in "ab"]
    reuse(checkout, cases)
    monkeypatch.setenv("BUILD_NUMBER", "2")
    assert outcomes(reuse(checkout, cases)) == dict.fromkeys("ab", "reused")
    compile_library("inner", 'int inner(void) { return getenv("GAIN") ? 2 : 1; }')
    assert outcomes(reuse(checkout, cases)) == dict.fromkeys("ab", "passed")
    assert outcomes(reuse(checkout, cases, env={"GAIN": "2"})) == dict.fromkeys("ab", "failed")
    compile_library("inner", 'int inner(void) { struct stat s; return 2 + stat("flag", &s); }')
    reuse(checkout, cases)
    assert outcomes(reuse(checkout, cases)) == dict.fromkeys("ab", "reused")
    checkout.write("flag", "")
    assert outcomes(reuse(checkout, cases)) == dict.fromkeys("ab", "failed")


@pytest.mark.heavy
@pytest.mark.parametrize("change", ["edit", "reinstall", "new package", "variable"])
def test_a_change_to_a_library_runs_the_case_again(checkout, change):
    site = checkout.root.parent / "site-packages"
    source = "import os, importlib.util as u\nGAIN = 1 + ('MINE_ON' in os.environ.copy()) + bool(u.find_spec('more'))\n"

    def install(text, digest):
        checkout.write(site / "mine/__init__.py", text)
        checkout.write(site / "mine-1.dist-info/RECORD", f"mine/__init__.py,sha256={digest},9\n")

    install(source, "first")
    write_model(checkout, "mine.GAIN", setup="import mine")
    env = {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    reuse(checkout, TWO, env=env)
    install(source, "first")
    assert outcomes(reuse(checkout, TWO, env=env)) == dict.fromkeys("ab", "reused")
    if change == "variable":
        env["MINE_ON"] = "1"
    elif change == "reinstall":
        install(source.replace("1 +", "2 +"), "second")
    else:
        checkout.write(
            site / {"edit": "mine/__init__.py", "new package": "more.py"}[change], source.replace("1 +", "2 +")
        )
    assert outcomes(reuse(checkout, TWO, env=env)) == dict.fromkeys("ab", "failed")


@pytest.mark.heavy
def test_a_side_in_an_environment_is_reused_unless_it_is_code(checkout):
    save_onnx(checkout / "m.onnx", "g (float[2] x) => (float[2] y) { y = Abs(x) }")
    write_model(checkout, 1)
    there = {"environment": {"python": sys.executable}}
    cases = [echoing("f", "graph", model="m.onnx", **there), echoing("f", "code", **there)]
    reuse(checkout, cases)
    run = reuse(checkout, cases)
    assert outcomes(run) == {"graph": "reused", "code": "passed"} and "`environment`" in notes(run, "code")
    save_onnx(checkout / "m.onnx", "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    assert reuse(checkout, cases).ends["graph"] == "failed"


class World:
    """Each of its knobs is 1 where the cases that depend on it pass."""

    def __init__(self, checkout):
        self.checkout, self.knobs = checkout, {}
        self.turn = {
            "weights": self._write_weights,
            "data": lambda x: np.save(checkout / "x.npy", np.float32([3, 4]) * x),
            "golden": lambda x: np.save(checkout / "y.npy", np.float32([3, 4]) * x),
            "helper": lambda x: checkout.write("helper.py", f"GAIN = {x}"),
            "opened": lambda x: checkout.write("gain", str(x)),
            "hook": lambda x: checkout.write("hook.py", f"def after(outputs, inputs): return outputs['y'] * {x}"),
            "reference": lambda x: write_model(
                checkout, f"{x} * helper.GAIN**2", setup="import helper", name="source.py"
            ),
            "recipe's input": lambda x: checkout.write("scale", str(x)),
            "variable": lambda x: None,
            "key": lambda x: None,
        }
        write_model(
            checkout,
            "helper.GAIN * GAIN * float(open('gain').read())",
            setup="import helper\nGAIN = float(os.environ['GAIN'])",
        )
        checkout.write(
            "recipe.py", "def make(folder):\n    (folder / 'm.py').write_text(open('scale').read())\n    return 'm.py'"
        )
        checkout.write("built.py", "def f(x, scale): return x * float(scale.read_text())")
        for knob in self.turn:
            self.set(knob, 1)

    def _write_weights(self, gain):
        (self.checkout / "weights.bin").unlink(missing_ok=True)
        apart = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
        graph = "g (float[2] x) => (float[2] y) { y = Mul(x, w) }"
        save_onnx(self.checkout / "m.onnx", graph, {"w": np.full(2, gain, "f4")}, **apart)

    def set(self, knob, value):
        self.knobs[knob] = value
        self.turn[knob](value)

    def run(self, *words):
        data = {"inputs": {"x": "x.npy"}}
        golden, source = {**data, "expected": {"y": "y.npy"}}, {**data, "reference": {"model": "source.py:f"}}
        cases = [
            {"name": "graph", "model": "m.onnx", **golden},
            {"name": "hooked", "model": "m.onnx", "postprocess": "hook.py:after", **golden},
            {"name": "code", "model": "code.py:f", **golden},
            {"name": "graph to source", "model": "m.onnx", **source},
            {"name": "code to source", "model": "code.py:f", **source},
            {"name": "typed", "model": "m.onnx", **data, "expected": {"y": [3.0 * self.knobs["key"], 4.0]}},
            {
                "name": "built",
                "model": "built.py:f",
                "options": {"args": {"scale": {"build": "recipe.py:make"}}},
                **golden,
            },
        ]
        return self.checkout.run(cases, "-j", 1, *words, env={"GAIN": str(self.knobs["variable"])})

    def foresee(self):
        """Work out from the knobs alone which cases pass."""
        k = self.knobs
        code, source, golden = (
            k["helper"] * k["variable"] * k["opened"],
            k["reference"] * k["helper"] ** 2,
            k["golden"] / k["data"],
        )
        passes = {
            "graph": k["weights"] == golden,
            "hooked": k["weights"] * k["hook"] == golden,
            "code": code == golden,
            "graph to source": k["weights"] == source,
            "code to source": code == source,
            "typed": k["weights"] == k["data"] == k["key"] == 1,
            "built": k["recipe's input"] == golden,
        }
        return {name: "passed" if each else "failed" for name, each in passes.items()}


@pytest.mark.grid("0-4")
@pytest.mark.parametrize(("seed", "steps"), [(0, 4), (1, 30), (2, 30)])
def test_no_single_change_at_random_ever_gets_a_stale_pass(checkout, seed, steps):
    world, chance, reused = World(checkout), random.Random(seed), 0
    assert world.run("--reuse").code == 0
    for _ in range(steps):
        turned = [knob for knob, value in world.knobs.items() if value != 1]
        knob = chance.choice(turned if len(turned) > 1 else list(world.knobs))
        world.set(knob, 3 - world.knobs[knob])
        run = world.run("--reuse")
        assert run.ends == world.foresee(), (knob, world.knobs)
        reused += list(outcomes(run).values()).count("reused")
    assert reused >= steps
