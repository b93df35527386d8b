import contextlib
import itertools
import json
import os
import resource
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from orchestrator.common import dtypes
from orchestrator.common.mapped_files import release_pages
from orchestrator.specs.tensor_specs import TensorSpec
from orchestrator.tensors import from_specs
from orchestrator.tensors.files import tensor_files, tensor_writer
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain import packing

from project import eventually

ARCHIVES = ["all.npz", "all.safetensors", "all.json"]


def calls_of(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or real(*args))
    return calls


def opened(path, key, **keys):
    return Opener().open_tensor(TensorSpec(file=str(path), key=key, **keys), "y", "expected")


@pytest.mark.parametrize("file", ARCHIVES)
def test_a_case_reads_an_archive_once_and_each_output_has_its_own_shape(tmp_path, monkeypatch, file):
    tensor_writer.write_tensors(tmp_path / file, {"a": np.arange(4), "b": np.arange(2)})
    reads = calls_of(monkeypatch, tensor_files, "read_file")
    shapes = {"square": [2, 2], "flat": None, "row": [1, 4]}
    specs = {name: TensorSpec(file=str(tmp_path / file), key="a", shape=shape) for name, shape in shapes.items()}
    sources = Opener().open_tensors(specs, "expected")
    assert [source.read().shape for source in sources.values()] == [(2, 2), (4,), (1, 4)]
    assert len(reads) == 1


@pytest.mark.parametrize("file", ARCHIVES)
def test_cases_share_an_archive_only_until_it_changes(tmp_path, monkeypatch, file):
    path = tmp_path / file
    tensor_writer.write_tensors(path, {"a": np.array([1, 2]), "b": np.array([3])})
    before = path.stat()
    eventually(lambda: from_specs._is_past(before.st_ctime_ns))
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
    source, scans = opened(tmp_path / "x.json", "x"), calls_of(monkeypatch, dtypes, "infer_dtype")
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
            tensor_writer.write_tensors(tmp_path / f"{name}{kind}", {"": array})
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as free:  # Earlier tests leave gaps among the descriptors that are in use.
        limit = max(free.enter_context(Path(os.devnull).open()).fileno() for _ in range(20))
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, usual[1]))
    try:
        sources = Opener().open_tensors(str(tmp_path), "actual")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
    for name, array in layers.items():
        sources[name].dtype = array.dtype
        release_pages(read := sources[name].read())
        np.testing.assert_array_equal(read, array, strict=True)
