"""What keeps a job's cost in step with its size must not change its results. `benchmarks/growth.py` has the costs."""

import itertools
import json
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from orchestrator.checks.comparators.elementwise.spool import Spool
from orchestrator.common import dtypes
from orchestrator.common.errors import UsageError
from orchestrator.common.wording import matches_glob
from orchestrator.plan.globs import Globs
from orchestrator.specs.tensor_specs import TensorSpec
from orchestrator.suite.yaml import limits
from orchestrator.suite.yaml.document import Document
from orchestrator.suite.yaml.node_count import surely_has_more_nodes
from orchestrator.system.mapped_files import release_pages
from orchestrator.tensors.files import shared_archives, tensor_files, tensor_writer
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain import packing
from orchestrator.tensors.stacking import Stack

from project import COMMAND, eventually

ARCHIVES = ["all.npz", "all.safetensors", "all.json"]


def calls_of(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or real(*args))
    return calls


def opened(path, key, **keys):
    return Opener().tensor(TensorSpec(file=str(path), key=key, **keys), "y", "expected")


@pytest.mark.parametrize("file", ARCHIVES)
def test_a_case_reads_an_archive_once_and_each_output_has_its_own_shape(tmp_path, monkeypatch, file):
    tensor_writer.write_tensors(tmp_path / file, {"a": np.arange(4), "b": np.arange(2)})
    reads = calls_of(monkeypatch, tensor_files, "read_file")
    shapes = {"square": [2, 2], "flat": None, "row": [1, 4]}
    specs = {name: TensorSpec(file=str(tmp_path / file), key="a", shape=shape) for name, shape in shapes.items()}
    sources = Opener().tensors(specs, "expected")
    assert [source.read().shape for source in sources.values()] == [(2, 2), (4,), (1, 4)]
    assert len(reads) == 1


@pytest.mark.parametrize("file", ARCHIVES)
def test_cases_share_an_archive_only_until_it_changes(tmp_path, monkeypatch, file):
    path = tmp_path / file
    tensor_writer.write_tensors(path, {"a": np.array([1, 2]), "b": np.array([3])})
    before = path.stat()
    eventually(lambda: shared_archives._is_past(before.st_ctime_ns))
    reads = calls_of(monkeypatch, tensor_files, "read_file")
    assert all(opened(path, "a", dtype="int8", shape=[2, 1]).read().tolist() == [[1], [2]] for _ in range(20))
    np.testing.assert_array_equal(opened(path, "a").read(), np.array([1, 2]), strict=True)
    assert len(reads) < 5
    tensor_writer.write_tensors(path, {"a": np.array([2, 1]), "b": np.array([3])})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert opened(path, "a").read().tolist() == [2, 1]


def test_an_archive_that_could_still_change_unseen_is_not_kept(tmp_path, monkeypatch):
    np.savez(path := tmp_path / "all.npz", a=[1], b=[2])
    monkeypatch.setattr(time, "time_ns", lambda: path.stat().st_ctime_ns)
    reads = calls_of(monkeypatch, tensor_files, "read_file")
    assert [opened(path, "b").read().item() for _ in range(10)] == [2] * 10
    assert len(reads) == 10


def test_json_is_scanned_once_for_a_dtype_that_suits_every_batch(tmp_path, monkeypatch):
    (tmp_path / "x.json").write_text(json.dumps({"x": [[1], [2], [2.5]]}))
    source, scans = opened(tmp_path / "x.json", "x"), calls_of(monkeypatch, dtypes, "natural")
    assert [source.read(rows=slice(i, i + 1)).dtype for i in range(3)] == [np.float64] * 3
    assert len(scans) == 1


@pytest.mark.parametrize("dtype", ["uint4", "uint2"])
def test_a_batch_of_packed_values_may_start_within_a_byte(tmp_path, dtype):
    values = np.random.default_rng(0).integers(0, 4, (7, 3)).astype(dtypes.parse(dtype))
    packing.to_bytes(values).tofile(tmp_path / "x.bin")
    source = opened(tmp_path / "x.bin", None, dtype=dtype, shape=[7, 3])
    for rows in itertools.starmap(slice, itertools.combinations(range(9), 2)):
        assert source.read(rows=rows).tolist() == values[rows].tolist()


@pytest.mark.parametrize("kind", [".npy", ".bin", "all.npz", "all.safetensors"])
def test_a_dump_may_have_more_large_tensors_than_files_can_be_open(tmp_path, kind):
    layers = {f"layer{i}": np.full(2**14 + 1, i, np.float32) for i in range(40)}
    if kind == "all.npz":
        np.savez(tmp_path / kind, **layers)
    elif kind == "all.safetensors":
        safetensors.numpy.save_file(layers, tmp_path / kind)
    else:
        for name, array in layers.items():
            tensor_writer.write_tensor(tmp_path / f"{name}{kind}", array)
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Path(os.devnull).open() as first_free:
        resource.setrlimit(resource.RLIMIT_NOFILE, (first_free.fileno() + 20, usual[1]))
    try:
        sources = Opener().tensors(str(tmp_path), "actual")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
    for name, array in layers.items():
        sources[name].dtype = array.dtype
        release_pages(read := sources[name].read())
        np.testing.assert_array_equal(read, array, strict=True)


def test_indexed_globs_match_as_each_would_alone():
    globs, names = (["".join(x) for n in range(4) for x in itertools.product(of, repeat=n)] for of in ("ab[*?", "ab[*"))
    index = Globs([*globs, None])
    for name in names:
        assert index.matching(name) == [*(i for i, x in enumerate(globs) if matches_glob(name, x)), len(globs)]


@pytest.mark.parametrize("has_room", [True, False])
def test_a_spool_gives_back_all_that_was_written(monkeypatch, tmp_path, has_room):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path if has_room else tmp_path / "absent"))
    spool, pieces = Spool(), [bytes([i]) * 100_001 for i in range(8)]
    for piece in pieces:
        spool.write(piece)
    assert spool.read() == spool.read() == b"".join(pieces)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "batches",
    [
        [np.arange(6).reshape(3, 2).T, *[np.ones((1, 3), int)] * 40, np.full((2, 3), 0.5)],
        [np.array(["a"], object), np.array([], object), np.array(["b", "c"], object)],
    ],
)
def test_batches_stack_as_they_would_concatenate(batches):
    stack = Stack(batches[0])
    for batch in batches[1:]:
        stack.add(batch)
    np.testing.assert_array_equal(stack.joined(), np.concatenate(batches), strict=True)


def test_too_many_nodes_are_refused_before_any_is_built(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NODES", 100)
    monkeypatch.setattr(Document, "_build", None)
    (tmp_path / "suite.yaml").write_text(f"values: {[[-1, 2]] * 40}")
    with pytest.raises(UsageError, match="limit of 100 nodes"):
        Document(tmp_path / "suite.yaml", set())


@pytest.mark.parametrize(
    ("text", "nodes"),
    [("[" + "[]," * 99 + "]", 100), ("[" + "a: 1," * 33 + "]", 100), ("- - 1\n" * 50, 101), (f"'{'1,' * 200}'", 1)],
    ids=["lists", "pairs", "blocks", "text"],
)
def test_the_early_count_refuses_nothing_within_the_limit(text, nodes):
    assert not surely_has_more_nodes(text.encode(), nodes)


MODELS = """
    import pathlib, time
    def same(x): return x
    def hangs(x):
        pathlib.Path(__file__).with_name("hanging").touch()
        time.sleep(300)
"""


def into(file, key, value, function="same"):
    expected = {"y": {"file": file, "key": key}}
    return {
        "name": f"{key}-{value}-{file}",
        "model": f"code.py:{function}",
        "inputs": {"x": [value]},
        "expected": expected,
    }


def held(path):
    return {key: source.read().tolist() for key, source in tensor_files.read_file(path).items()}


def test_cases_that_share_a_file_are_recorded_though_one_fails(project):
    project.write("code.py", MODELS)
    project.write("list.json", "[1, 2]")
    for file in ARCHIVES:
        tensor_writer.write_tensors(project / file, {"old": np.array([7]), "b": np.array([0]), "lost": np.array([8])})
    cases = [into(file, key, value) for key, value in (("b", 1), ("a", 2), ("a", 3)) for file in ARCHIVES]
    chained = into("chain.npz", "second", 0) | {"inputs": {"x": {"file": "chain.npz", "key": "first"}}}
    cases += [into("all.npz", "lost", 4, "absent"), into("chain.npz", "first", 5), chained]
    project.write("suite.yaml", [*cases, into("list.json", "a", 1), into("list.json", "b", 1)])
    done = project.cli("record", "suite.yaml", "--force")
    assert (done.code, done.stderr.count("not recorded"), done.stderr.count("not a map of names")) == (3, 3, 2)
    for file in ARCHIVES:
        assert held(project / file) == {"old": [7], "lost": [8], "b": [1], "a": [2]}
        note = json.loads((project / f"{file}.recorded.json").read_text())
        assert (note["case"], note["outputs"]["b"]["case"]) == (f"a-2-{file}", f"b-1-{file}")
    assert held(project / "chain.npz") == {"first": [5], "second": [5]}
    assert (project / "list.json").read_text() == "[1, 2]"


def test_an_interrupted_recording_keeps_the_cases_that_had_finished(project):
    project.write("code.py", MODELS)
    np.savez(project / "all.npz", old=[7])
    project.write("suite.yaml", [into("all.npz", "a", 1), into("all.npz", "b", 2), into("all.npz", "c", 3, "hangs")])
    with subprocess.Popen([*COMMAND, "record", "suite.yaml"], stderr=subprocess.DEVNULL) as process:
        try:
            eventually((project / "hanging").exists)
        finally:
            process.send_signal(signal.SIGTERM)
    assert (process.returncode, held(project / "all.npz")) == (130, {"old": [7], "a": [1], "b": [2]})
    assert not list(project.root.glob(".*draft"))


@pytest.mark.parametrize("listed", ["kept/all.npz", "kept"])
def test_code_that_lists_a_shared_file_reads_what_an_earlier_case_records(project, listed):
    project.write(
        "code.py",
        """
        import numpy as np

        def same(x): return x
        def on_top(x): return x + np.load("kept/all.npz")["a"]
        """,
    )
    (project / "kept").mkdir()
    np.savez(project / "kept/all.npz", a=[100])
    later = into("kept/all.npz", "b", 1, "on_top") | {"name": "b", "files": [listed]}
    project.write("suite.yaml", [into("kept/all.npz", "a", 2, "same") | {"name": "a"}, later])
    assert project.cli("record", "suite.yaml", "--force").code == 0
    assert held(project / "kept/all.npz") == {"a": [2], "b": [3]}


IN_PLACE = """
import orchestrator

class Mode(orchestrator.Comparator):
    def update(self, batch):
        batch.actual[...] = batch.expected[...] = 0

    def verdict(self):
        return orchestrator.Verdict(True)

class Metric(orchestrator.Metric):
    higher_is_better = True

    def measure(self, answer, label):
        answer[...] = label[...] = 1
        return [1]

    def formula(self, total):
        return total
"""


@pytest.mark.parametrize("size", [4, 500_000])
def test_a_mode_that_works_in_place_changes_no_later_case(project, size):
    np.savez(project / "all.npz", ones=np.ones(size, "f4"), zeros=np.zeros(size, "f4"))
    project.write("modes.py", IN_PLACE)
    sides = {
        "actual": {"y": {"file": "all.npz", "key": "zeros"}},
        "expected": {"y": {"file": "all.npz", "key": "ones"}},
    }
    own = {"compare": {"mode": "modes.py:Mode"}, "allow_warnings": "zeros-pass"}
    cases = [{"name": f"own{i}", **sides, **own} for i in range(4)]
    ends = project.run([*cases, {"name": "plain", **sides}], "-j", 1).ends
    assert list(ends.values()) == ["passed"] * 4 + ["failed"]


@pytest.mark.parametrize("own", [{"mode": "modes.py:Mode"}, {"mode": "modes.py:Metric", "min": 1}])
def test_a_mode_that_works_in_place_changes_no_other_check(project, own):
    project.write("modes.py", IN_PLACE)
    project.write("code.py", "def f(x, m): return 5.0 * x")
    case = {"name": "a", "model": "code.py:f", "inputs": {"x": [[1, 1, 1]], "m": [[1, 1, 0]]}}
    case |= {"expected": {"y": [[1.0, 1, 1]]}, "labels": [[1.0, 1, 1]]}
    case["compare"] = [own | {"mask": "m"}, {"mode": "tolerance", "mask": "m"}]
    assert [check["passed"] for check in project.run([case])["a"]["checks"]] == [True, False]
