import pytest

from models import SAMPLE, save_chain


@pytest.mark.heavy
def test_nothing_phones_home(project):
    project.write("code.py", """
        import os, sys
        def f():
            assert "openvino" in sys.modules
            return [os.environ["ORT_DISABLE_TELEMETRY"] == "1", sys.modules["openvino_telemetry"] is None]
    """)  # fmt: skip
    first = {
        "name": "a",
        "model": save_chain(project / "m.onnx"),
        "runtime": "openvino",
        "inputs": SAMPLE,
        "compare": "range",
    }
    cases = [first, {"name": "b", "model": "code.py:f", "expected": {"y": [True, True]}}]
    assert project.cold().run(cases, "-j", 1, env={"ORT_DISABLE_TELEMETRY": "0"}).code == 0
