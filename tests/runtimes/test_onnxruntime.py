from models import SAMPLE, save_chain


def test_a_provider_that_runs_nothing_is_not_a_device(project):
    case = {"name": "a", "model": save_chain(project / "m.onnx"), "inputs": SAMPLE, "compare": "range"}
    run = project.run([{**case, "matrix": {"device": ["azure", "cdua", "cpu:1"]}}])
    assert set(run.ends.values()) == {"load"}
    assert "did you mean 'cuda'" in run["a[device=cdua]"]["message"]
