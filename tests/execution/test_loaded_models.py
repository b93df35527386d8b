from models import SAMPLE, nudge, save_chain
from project import echoing


def test_a_model_or_its_weights_replaced_during_the_run(project):
    external = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    for folder, edit in (("good", None), ("bad", nudge("w0")), (".", None)):
        save_chain(project / folder / "m.onnx", edit=edit, **external)
    project.write("code.py", "import shutil\ndef replaces(x):\n    shutil.copy2('bad/m.data', 'm.data')\n    return x")
    case = {"model": "good/m.onnx", "reference": {"model": "m.onnx"}, "inputs": SAMPLE}
    run = project.run([{"name": "before", **case}, echoing("replaces"), {"name": "after", **case}], "-j", 1)
    assert list(run.ends.values()) == ["passed", "passed", "failed"]
