import itertools
import json
import struct
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.common import dtypes
from orchestrator.environments.packages import make_environment
from orchestrator.servers import kserve_tensors

from real_servers import find_free_port
from serving import failed_modes
from stand_in import Reply, StandIn

LENGTH_OF_JSON = "Inference-Header-Content-Length"
# The protocol's names, with the format of each in `struct`, and values at its limits.
KINDS = {
    "BOOL": ("bool", "?", [True, False]),
    **{f"INT{8 * 2**i}": (f"int{8 * 2**i}", "bhiq"[i], [-(2 ** (8 * 2**i - 1)), 5]) for i in range(4)},
    **{f"UINT{8 * 2**i}": (f"uint{8 * 2**i}", "BHIQ"[i], [2 ** (8 * 2**i) - 1, 5]) for i in range(4)},
    **{f"FP{16 * 2**i}": (f"float{16 * 2**i}", "efd"[i], [-1.5, 0.25]) for i in range(3)},
    "BF16": ("bfloat16", None, [-1.5, 0.25]),
    "BYTES": ("str", None, ["", "日本 é"]),
}


class Echo(StandIn):
    """It gives back its inputs, or what `change` makes of them."""

    extensions, inputs, change = (), (), staticmethod(lambda outputs: outputs)

    def get(self, path):
        pages = {
            "/v2": {"name": "echo", "extensions": self.extensions},
            "/v2/models/a": {"name": "a", "inputs": self.inputs},
        }
        return pages.get(path) or Reply({"error": "no such model"}, 404)

    def post(self, path, raw, headers):
        at = int(headers.get(LENGTH_OF_JSON, len(raw)))
        self.bodies.append((body := json.loads(raw[:at]), raw[at:]))
        head = json.dumps({"model_name": "a", "outputs": self.change(body["inputs"])}).encode()
        return Reply(head + raw[at:], headers={LENGTH_OF_JSON: len(head)} if raw[at:] else {})


def echoing(name, server, values, **keys):
    return {
        "name": name,
        "runtime": "kserve",
        "options": {"url": server.root, "name": "a"},
        "inputs": values,
        "expected": values,
        "compare": "exact",
        **keys,
    }


def test_every_dtype_travels_as_the_protocol_has_it(project, serve):
    as_json, as_bytes = serve(Echo), serve(Echo, extensions=["binary_tensor_data"])
    values = {name: {"values": [items], "dtype": dtype} for name, (dtype, _, items) in KINDS.items()}
    run = project.run([echoing("json", as_json, values), echoing("bytes", as_bytes, values)])
    assert run.ends == {"json": "passed", "bytes": "passed"} and len(run["bytes"]["checks"]) == 14, run.stderr
    assert as_json.bodies[0][0]["inputs"] == [
        {"name": x, "datatype": x, "shape": [1, 2], "data": KINDS[x][2]} for x in KINDS
    ]
    numbers = b"".join(struct.pack(f"<2{form}", *items) for _, form, items in KINDS.values() if form)
    assert as_bytes.bodies[0][1] == numbers + b"\xc0\xbf\x80\x3e" + b"\0\0\0\0\x09\0\0\0" + "日本 é".encode()


@pytest.mark.parametrize(
    ("change", "end", "words"),
    [
        ({"data": [None, 2]}, "failed", "NaN"),
        ({"data": [[1], [2]]}, "passed", ""),
        ({"data": [1]}, "run", "1 value for the shape [2]"),
        ({"data": ["1", 2]}, "run", "'1' is no number"),
        ({"data": [1.5, 2], "datatype": "INT32"}, "run", "malformed output 'x'"),
        ({"data": [300, 2], "datatype": "INT8"}, "run", "malformed output 'x'"),
        ({"data": [10**400, 2]}, "run", "malformed output 'x'"),
        ({"datatype": "FP8"}, "run", "'FP8' is none of"),
        ({"shape": [-1]}, "run", "no valid outputs.0.shape.0"),
        ({"parameters": {"binary_data_size": 8}}, "run", "0 values"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_output_is_read_strictly(project, serve, change, end, words):
    server = serve(Echo, change=lambda outputs: [outputs[0] | change])
    run = project.run([echoing("a", server, {"x": {"values": [1, 2], "dtype": "float32"}})])
    assert run.ends == {"a": end} and words in run["a"]["message"]


@given(
    st.sampled_from(list(KINDS)),
    st.binary(max_size=12),
    st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=4),
)
def test_anything_is_read_or_refused(datatype, content, data):
    for read, sent in ((kserve_tensors.from_bytes, content), (kserve_tensors.from_json, data)):
        try:
            tensor = read(sent, datatype, [2])
        except ValueError:
            continue
        assert tensor.shape == (2,) and tensor.dtype == dtypes.parse(KINDS[datatype][0])


def test_a_reply_that_is_timed_against_a_local_model_is_judged(project, serve):
    replies = itertools.count(1)
    server = serve(Echo, change=lambda outputs: [outputs[0] | {"data": [1, 3]}] if next(replies) == 3 else outputs)
    project.write("same.py", "def same(x):\n    return x")
    local = {"model": "same.py:same", "reference": {"runtime": "python"}, "expected": None}
    timed = {"iterations": 6, "warmup": 0, "max_ratio": 1e9}
    run = project.run([echoing("a", server, {"x": [[1, 2]]}, **local, benchmark=timed)])
    assert failed_modes(run, "a") == ["exact"]


def test_its_signature_types_the_inputs_and_init_writes_a_suite(project, serve):
    server = serve(Echo, inputs=[{"name": "x", "datatype": "FP16", "shape": [-1, 3]}])
    project.write("same.py", "def same(x):\n    return x")
    local = {
        "model": "same.py:same",
        "reference": {"runtime": "python"},
        "expected": None,
        "benchmark": {"iterations": 6, "max_ratio": 1e9},
    }
    run = project.run([echoing("a", server, {"x": [[1, 2, 3]]}, **local), echoing("misfit", server, {"x": [[1, 2]]})])
    assert run.ends == {"a": "passed", "misfit": "data"} and server.bodies[0][0]["inputs"][0]["datatype"] == "FP16"
    assert run["a"]["used"]["model"] is None and run["a"]["benchmark"]["ratio"] > 1
    for more in ((), ("--reference", "same.py:same")):
        run = project.run(project.cli("init", f"{server.root}/v2/models/a", *more).stdout)
        assert run.code == 0 and "holds-under-load" in run.ends, run.stderr


MODEL = """
import asyncio, numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

class Model(MLModel):
    async def predict(self, request):
        self.x = x = NumpyCodec.decode_input(request.inputs[0])
        await asyncio.sleep(0.005)
        x = self.x if self.name == "racy" else x
        outputs = {"y": np.tanh(x) * np.float32(1.01 if self.name == "wrong" else 1), "best": x.argmax(1)[:, None]}
        wanted = [each.name for each in request.outputs or ()] or ["y"]
        encoded = [NumpyCodec.encode_output(name, outputs[name]) for name in wanted]
        return InferenceResponse(model_name=self.name, outputs=encoded)
"""


@pytest.mark.heavy
def test_mlserver(project):
    python = make_environment(["mlserver==1.7.1"], None)
    program = subprocess.check_output(
        [python, "-c", "import sysconfig; print(sysconfig.get_path('scripts'))"], text=True
    )
    settings = {"parallel_workers": 0, "host": "127.0.0.1", "grpc_port": find_free_port(), "metrics_endpoint": None}
    project.write("models/settings.json", json.dumps(settings))
    for name in ("right", "wrong", "racy"):
        project.write(f"models/{name}/model.py", MODEL)
        project.write(f"models/{name}/model-settings.json", json.dumps({"name": name, "implementation": "model.Model"}))
    project.write(
        "plain.py", "import numpy as np\ndef f(x):\n    return {'y': np.tanh(x), 'best': x.argmax(1)[:, None]}"
    )
    np.save(project / "x.npy", np.random.default_rng(0).standard_normal((16, 5), np.float32))
    start = ["env", "MLSERVER_HTTP_PORT={port}", f"{program.strip()}/mlserver", "start", "{model}"]
    case = {
        "name": "a",
        "matrix": {"served": ["right", "wrong", "racy"], "users": [1, 4]},
        "runtime": "kserve",
        "model": "models",
        "options": {"start": start, "url": "http://127.0.0.1:{port}", "name": "${served}", "outputs": ["y", "best"]},
        "reference": {"model": "plain.py:f"},
        "dataset": {"format": "arrays", "inputs": {"x": "x.npy"}, "batch": 2},
        "benchmark": {"requests": "${users}", "iterations": 24},
    }
    run = project.run([case])
    assert list(run.ends.values()) == ["passed", "passed", "failed", "failed", "passed", "failed"], run.stderr
    assert run["a[served=right,users=1]"]["used"]["server"]["software"] == "mlserver 1.7.1"
    assert len({each["benchmark"]["load_ms"] for each in run.load()["cases"]}) == 1
