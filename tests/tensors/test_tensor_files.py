import base64
import io
import json
import pickle

import numpy as np
import pytest

from orchestrator.common import dtypes
from orchestrator.common.errors import DataError
from orchestrator.specs.tensor_specs import TensorSpec
from orchestrator.tensors.files import tensor_writer
from orchestrator.tensors.files.number_table import read_table
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain.signature import TensorInfo

VALUES = [[0.5, -2.0, 3.0], [4.0, 1.5, 6.0]]


def read(like=None, name="t", **spec):
    spec = {key: str(value) if key == "file" else value for key, value in spec.items()}
    return (
        Opener()
        .open_tensor(TensorSpec(**spec), name, "input")
        .read(TensorInfo() if like is None else TensorInfo.of(like))
    )


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".pb", ".bin", ".json", ".csv", ".TSV"])
@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "int64"])
def test_what_is_written_reads_back(tmp_path, suffix, name):
    array = np.array(VALUES).astype(dtypes.parse(name))
    tensor_writer.write_tensors(tmp_path / f"t{suffix}", {"": array})
    got = read(array, file=tmp_path / f"t{suffix}")
    assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.heavy
def test_safetensors_of_rare_floats(tmp_path):
    import safetensors.torch
    import torch

    halves = torch.tensor([0x21, 0x7C], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    tensors = {"f4": halves, "fnuz": torch.tensor([0.5, -3]).to(torch.float8_e4m3fnuz)}
    safetensors.torch.save_file(tensors, tmp_path / "t.safetensors")
    sources = Opener().open_tensors(str(tmp_path / "t.safetensors"), "input")
    values = {name: source.read().astype("f4").tolist() for name, source in sources.items()}
    assert values == {"f4": [0.5, 1, -2, 6], "fnuz": [0.5, -3]}


def test_int4_is_packed_in_a_raw_file(tmp_path):
    (tmp_path / "t.raw").write_bytes(bytes([0xF1, 0x07]))
    assert read(file=tmp_path / "t.raw", dtype="int4", shape=[3]).tolist() == [1, -1, 7]


@pytest.mark.parametrize("store", [np.asfortranarray, lambda x: x.astype(">f4")])
def test_large_files_are_cut_rightly_however_they_are_stored(tmp_path, store):
    array = np.arange(600_000, dtype="f4").reshape(100, 2, -1)
    np.save(tmp_path / "t.npy", store(array))
    source = Opener().open_tensor(TensorSpec(file=str(tmp_path / "t.npy")), "t", "input")
    np.testing.assert_array_equal(source.read(rows=slice(40, 43)), array[40:43], strict=True)


@pytest.mark.heavy
def test_pt_files_hold_weights_only(tmp_path):
    import torch

    torch.save({"t": torch.tensor(VALUES)}, tmp_path / "good.pt")
    torch.save({"t": io.BytesIO()}, tmp_path / "bad.pt")
    assert read(file=tmp_path / "good.pt").tolist() == VALUES
    with pytest.raises(DataError, match="never loaded"):
        read(file=tmp_path / "bad.pt")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.npy", pickle.dumps([1]), "never loaded"),
        ("t.npz", b"PK\x03\x04 and no more", "damaged"),
        ("t.safetensors", b"\x40" + bytes(9), "damaged"),
        ("t.pb", b"\xff\xff\xff", "damaged"),
        ("t.bin", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("t.json", b"[[1, 2], [3]]", "rows differ"),
        ("t.json", b'{"t": [1], "t": [2]}', "'t' stands 2 times"),
        (
            "t.json",
            json.dumps({"polygraphy_class": "Tensor", "tensor": base64.b64encode(b"x").decode()}).encode(),
            "pickle",
        ),
        ("t.csv", "1,2".encode("utf-16"), "not UTF-8"),
        ("t.xlsx", b"PK", "unknown kind"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=f"{name}.*{words}"):
        read(file=tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffa,b,c\r\n0.5,-2,3\r\n\r\n4,1.5,6\r\n,,\r\n",
        "Dump of run 7\n\na;b;c\n0,5;-2;3\n4;1,5;6\n",
        "sep=;\n0.5;-2;3;\n4;1.5;6;\n",
        "# saved by numpy\n5e-1 -2 3\n 4   1.5 6",
        "0,5\t\u22122\t3\r4\t1,5\t6\r",
        '"0,5","-2","3"\n"4","1,5","6"\n',
        "0.5, -2, 3\n4, 1.5, 6\n",
        ",a,b,c\n0,0.5,-2,3\n1,4,1.5,6\n",
        ",0,1,2\n0,0.5,-2,3\n1,4,1.5,6\n",
    ],
)
def test_tables_as_they_are_saved(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, newline="")
    assert read_table(tmp_path / "t.csv").values.tolist() == VALUES


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,2,3\n4,5\n", "t.csv:2 has 2 values"),
        ("1,,3\n4,5,6\n", "t.csv:1, column 2: the cell is empty"),
        ("1,x,3\n4,5,6\n", "'x' is not a number"),
        ("NA,NA\n4,5\n", "'NA' is not a number"),
        ("#N/A,1\n4,5\n", "'#N/A' is not a number"),
        ("1,234\t5\n", "may be a decimal mark or group thousands"),
        ("1.234,5;6\n", "thousands grouped"),
        ('1.5,"1,234.5"\n', "column 2: '1,234.5' has its thousands grouped"),
        ("a,b\n", "no row of numbers"),
        ('score\n0.5\n""\n0.25\n', "t.csv:3, column 1: the cell is empty"),
        ("a,b,c\n1,2,\n3,4,\n", "t.csv:2, column 3: the cell is empty"),
        ("1 2\n#N/A 5\n3 4\n", "'#N/A' is not a number"),
        ("output: 9 9\n1 2\n", "'output:' is not a number"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, words):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(DataError, match=words):
        read_table(tmp_path / "t.csv")


def test_a_first_row_of_nan_is_no_header(tmp_path):
    (tmp_path / "t.txt").write_text("-nan(ind)\n0.5\n")
    np.testing.assert_array_equal(read_table(tmp_path / "t.txt").values, [[np.nan], [0.5]])


def test_a_single_line_takes_any_shape_and_keeps_its_digits(tmp_path):
    (tmp_path / "t.txt").write_text(f"{2**53 + 1}\n2\n3\n4\n")
    assert read(np.zeros((2, 2), "i8"), file=tmp_path / "t.txt").tolist() == [[2**53 + 1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, "int32"),
        (256, "uint8"),
        (-1, "uint64"),
        (2**63, "int64"),
        (8, "int4"),
        (2, "bool"),
        (1e5, "float16"),
        (500, "float8_e4m3fn"),
        ("x", "float32"),
    ],
)
def test_nothing_is_dropped_or_wrapped_to_fit(value, dtype):
    with pytest.raises(DataError):
        read(np.zeros(1, dtypes.parse(dtype)), values=[value])


def test_random_tensors_never_change():
    """Recorded outputs depend on these very numbers."""
    assert read(random="uniform", low=0, high=100, dtype="int64", shape=[4], name="x").tolist() == [40, 10, 80, 53]
    assert read(random="normal", shape=[2], seed=1, name="x").tolist() == pytest.approx([0.21012265, 1.27514826])


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [
        ("uniform", 0, 1),
        ("beta", 0, 1),
        ("triangular", 0, 1),
        ("relu", 0, 9),
        ("sigmoid", 0, 1),
        ("softmax", 0, 1),
        ("tanh", -1, 1),
        ("normal", -9, 9),
        ("laplace", -30, 30),
    ],
)
def test_distributions_stream_and_keep_to_their_range(kind, low, high):
    source = Opener().open_tensor(TensorSpec(random=kind, shape=[10, 7]), "x", "input")
    whole, parts = source.read(), [source.read(rows=slice(start, start + 3)) for start in range(0, 10, 3)]
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    assert low <= whole.min() < whole.max() <= high
    assert kind != "softmax" or np.allclose(whole.sum(axis=1), 1)


LEAKS_EVERY_DESCRIPTOR = """
import contextlib, os, resource

def f(x):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.suppress(OSError):
        while x[0]:
            os.open(os.devnull, os.O_RDONLY)
    return x
"""


def test_too_many_open_files_are_not_a_damaged_file(project):
    np.savez(project / "y.npz", y=[0])
    project.write("code.py", LEAKS_EVERY_DESCRIPTOR)
    cases = [
        {"name": name, "model": "code.py:f", "inputs": {"x": [leaks]}, "expected": expected}
        for name, leaks, expected in (("before", 0, "y.npz"), ("leaks", 1, {"y": [1]}), ("after", 0, "y.npz"))
    ]
    run = project.run(cases, "-j", 1)
    assert (run.code, run.ends["before"]) == (3, "passed")
    assert ("ulimit -n" in run["after"]["message"], "damaged" in run["after"]["message"]) == (True, False)


def test_a_header_vouches_for_the_rows_below_a_title(project):
    project.write("headed.csv", "Scores of the board\ncat,dog\n0.5,0.5\n")
    project.write("bare.csv", "ERROR: rows 0-99 lost\n0.5,0.5\n")
    run = project.run([{"name": name, "actual": f"{name}.csv", "compare": "range"} for name in ("headed", "bare")])
    assert run.ends == {"headed": "passed", "bare": "failed"}
