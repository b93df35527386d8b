"""Runs `locate` on one case, and checks what every answer of it must hold."""

from models import SAMPLE

CLOSE = {"mode": "tolerance", "atol": 1e-5}


def locate(project, **case):
    data = {} if "dataset" in case else {"inputs": SAMPLE}
    project.write("suite.yaml", [{"name": "a", **data, "compare": CLOSE, **case}])
    done = project.cli("locate", "suite.yaml", out="out")
    found = done.load("locate.json")
    assert done.code == (0 if found["passed"] else 1)
    if culprit := found["culprit"]:
        assert culprit["node"] in done.stdout
        assert culprit["node"] in (project / "out/locate.html").read_text()
        assert culprit["certain"] == (culprit["between"] is None)
        assert bool(found["repro"]) == (case["model"].endswith(".onnx") and not found["passed"])
    if found["repro"]:
        (project / "out/repro").rename(project / "moved")
        assert project.cli("run", "moved", out="again").code == 1
    return found
