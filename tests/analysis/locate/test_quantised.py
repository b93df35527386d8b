import numpy as np
import onnx
import pytest

from locating import locate
from lossy import PLANTED, lossy_case, shrink
from models import save_onnx


@pytest.mark.parametrize("form", ["static", "dynamic", "four_bits"])
def test_the_planted_layers_come_first_under_their_sources_names(project, form):
    found = locate(project, **lossy_case(project, form))
    ranked = sorted(found["layers"], key=lambda layer: -layer["harm"])
    assert sorted(int(layer["tensor"][1]) for layer in ranked[: len(PLANTED[form][0])]) == PLANTED[form][0]
    assert (found["culprit"]["node"], found["culprit"]["certain"]) == (ranked[0]["node"], True)
    assert {layer["node"] for layer in ranked} <= {node.name for node in onnx.load(project / "source.onnx").graph.node}


def test_a_large_error_that_hardly_reaches_the_output_ranks_below_a_small_one_that_does(project):
    graph = """g (float[n, 16] x) => (float[n, 16] y) {
        aside = MatMul(x, coarse) faint = Mul(aside, little) main = MatMul(x, fine) y = Add(main, faint) }"""
    coarse, fine = np.random.default_rng(0).normal(0, 0.25, (2, 16, 16)).astype("f4")
    coarse[0, 0] = 9
    source = save_onnx(project / "source.onnx", graph, {"coarse": coarse, "fine": fine, "little": np.float32(0.001)})
    found = locate(project, model=shrink("dynamic", source, project / "int8.onnx"), reference={"model": source})
    assert max(found["layers"], key=lambda layer: layer["own_error"])["tensor"] == "aside"
    assert found["culprit"]["node"] == "/block/main/MatMul"


def test_a_quantised_model_that_passes_is_ranked_and_not_blamed(project):
    found = locate(project, **lossy_case(project, "dynamic", compare={"mode": "snr", "min_db": 1}))
    assert (found["passed"], found["culprit"]) == (True, None)
    assert sum(layer["harm"] > 0 for layer in found["layers"]) == 6


def test_a_case_that_only_a_doubt_fails_is_red_here_too(project):
    case = lossy_case(project, "dynamic", compare={"mode": "tolerance", "atol": 1000})
    found = locate(project, **case)
    assert not found["passed"] and "[zeros-pass]" in found["notes"][0]
    assert locate(project, **case, allow_warnings=["zeros-pass"])["passed"]
