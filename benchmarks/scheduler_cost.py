"""What a case costs, beside pytest doing the same work with JUnit output.

python benchmarks/scheduler_cost.py [start] [small] [large] [nodes] [plugin] [unused]
"""

import os
import sys
import tempfile
from pathlib import Path

import onnx

from timing import ORCHESTRATOR, alternately, call, print_table

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--junitxml=junit.xml"]
WITH_PLUGIN = [*PYTEST, "-p", "orchestrator"]
PEER = """
import numpy as np, onnxruntime, pytest

@pytest.fixture(scope="session")
def session():
    return onnxruntime.InferenceSession("model.onnx")

@pytest.mark.parametrize("i", range({count}))
def test_case(session, i):
    x = np.array([[i, 1, 2, 3]], np.float32)
    np.testing.assert_allclose(session.run(None, {{"x": x}})[0], [[-i, -1, -2, -3]], rtol=1.3e-6, atol=1e-5)
"""
NODE_PEER = """
import numpy as np, onnx, onnxruntime, pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value

@pytest.mark.parametrize("test", load_model_tests(kind="node"), ids=lambda test: test.name)
def test_node(test):
    session = onnxruntime.InferenceSession(test.model.SerializeToString())
    for inputs, outputs in test.data_sets:
        got = session.run(None, {each.name: plain(x) for each, x in zip(session.get_inputs(), inputs)})
        Runner.assert_similar_outputs(list(map(plain, outputs)), got, test.rtol, test.atol)
"""
# pytest as a plain install has it, without the plugins of this environment.
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"


def small_cases(folder, count):
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[1,4] x) => (float[1,4] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    (folder / "test_peer.py").write_text(PEER.format(count=count))
    lines = [
        f"- {{name: c{i}, inputs: {{x: [[{i},1,2,3]]}}, expected: {{y: [[{-i},-1,-2,-3]]}}}}\n" for i in range(count)
    ]
    (folder / "suite.yaml").write_text("defaults: {model: model.onnx}\ncases:\n" + "".join(lines))
    return lambda: call([*ORCHESTRATOR, "run", "suite.yaml"], folder), lambda: call([*PYTEST, "test_peer.py"], folder)


def node_tests(folder):
    (folder / "test_peer.py").write_text(NODE_PEER)
    call([*ORCHESTRATOR, "list", "onnx"], folder)  # Generates the tests, once.
    return lambda: call([*ORCHESTRATOR, "run", "onnx"], folder, (0, 1, 3)), lambda: call(
        [*PYTEST, "test_peer.py"], folder, (1,)
    )


def through_the_plugin(folder):
    _, peer = small_cases(folder, 10_000)
    return lambda: call([*WITH_PLUGIN, "--orchestrator-suite=suite.yaml", "--ignore=test_peer.py"], folder), peer


def plugin_unused(folder):
    (folder / "test_nothing.py").write_text("def test_nothing(): pass")
    return lambda: call(WITH_PLUGIN, folder), lambda: call(PYTEST, folder)


JOBS = {
    "start": ("1 case", 9, lambda folder: small_cases(folder, 1)),
    "small": ("10,000 small ONNX cases", 5, lambda folder: small_cases(folder, 10_000)),
    "large": ("100,000 small ONNX cases", 1, lambda folder: small_cases(folder, 100_000)),
    "nodes": ("ONNX's node tests", 1, node_tests),
    "plugin": ("10,000 small ONNX cases, as pytest's tests", 3, through_the_plugin),
    "unused": ("one plain test, with the plugin loaded and unused", 41, plugin_unused),
}


def measure(title, rounds, prepare):
    with tempfile.TemporaryDirectory() as folder:
        ours, peer = alternately(dict(enumerate(prepare(Path(folder)))), rounds).values()
    return title, f"{ours:.2f}", f"{peer:.2f}", f"{ours / peer:.2f}×"


if __name__ == "__main__":
    print_table(
        ("job", "orchestrator, s", "pytest, s", "time / pytest's"),
        [measure(*JOBS[job]) for job in sys.argv[1:] or JOBS],
    )
