"""`locate` and `mend` on a tiny model of parts."""

import numpy as np
import onnx
import pytest

from decoders import VOCABULARY, spell
from translators import FILES, save_export, talk, weights

CLOSE = {"mode": "kl", "max": 1e-6}
SPOILT = {"encoder": ("reading", "read"), "decoder": ("crossing", "cross"), "decoder_with_past": ("keeping", "kept")}


def locate(project, **keys):
    project.write("suite.yaml", [{"name": "a", **talk(project, compare=CLOSE, **keys)}])
    done = project.cli("locate", "suite.yaml", out="out")
    return done, done.load("locate.json")


@pytest.mark.grid("encoder-False-False", "decoder-True-False", "decoder_with_past-False-True")
@pytest.mark.parametrize("is_source_merged", [False, True])
@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("part", FILES)
def test_locate_names_the_part_and_its_node(project, part, merged, is_source_merged):
    weight, tensor = SPOILT[part]
    key = "decoder" if merged and part != "encoder" else part
    model = save_export(project / "m", merged=merged, **{key: {weight: weights()[weight].T}})
    done, found = locate(project, model=model, reference={"model": save_export(project / "s", merged=is_source_merged)})
    culprit = found["culprit"]
    assert (done.code, culprit["part"], culprit["tensor"], culprit["certain"]) == (1, key, tensor, True), done.stdout
    assert {each["part"] for each in found["parts"] if each["mean_kl"] > 1e-9} == {key}
    assert f"part at fault: {key}" in done.stdout and f"<b>{key}</b>" in (project / "out/locate.html").read_text()
    assert project.cli("run", "out/repro", out="again").code == 1


def test_locate_names_no_part_of_a_sound_model(project):
    done, found = locate(project, model=save_export(project / "m", merged=True), reference={"kv_cache": False})
    assert (done.code, found["culprit"], len(found["parts"])) == (0, None, 3)


def test_locate_names_a_part_whose_node_nothing_shows(project):
    fading = {"fade": np.float32(0.5)}
    model = save_export(project / "m", decoder_with_past=fading)
    done, found = locate(project, model=model, reference={"kv_cache": False})
    assert (found["culprit"]["part"], found["culprit"]["certain"]) == ("decoder_with_past", False)
    assert "the fault lies in the cache" in done.stdout


def save_quantised(project, merged, part):
    """One weight of this part has an outlier, which costs the others their digits."""
    from onnxruntime import quantization

    weight = SPOILT[part][0]
    values = weights()[weight]
    values[0, 0] = 300
    source = save_export(project / "source", merged=merged, **{part: {weight: values}})
    (project / "int8").mkdir()
    for file in source.values():
        settings = {"op_types_to_quantize": ["MatMul"], "extra_options": {"EnableSubgraph": True}}
        quantization.quantize_dynamic(
            file, file.replace("source", "int8"), weight_type=quantization.QuantType.QUInt8, **settings
        )
    texts = [spell(each) for each in np.random.default_rng(0).integers(0, VOCABULARY, (32, 4))]
    case = talk(project, model="int8", reference={"model": "source"}, compare={"mode": "kl", "max_mean": 0.02})
    case["dataset"] |= {"texts": texts, "batch": 4}
    project.write("suite.yaml", [{"name": "a", **case}])
    return case, source


@pytest.mark.grid("False-encoder", "True-decoder")
@pytest.mark.parametrize("part", ["encoder", "decoder"])
@pytest.mark.parametrize("merged", [False, True])
def test_mend_puts_back_what_the_part_at_fault_needs(project, merged, part):
    case, source = save_quantised(project, merged, part)
    assert project.cli("locate", "suite.yaml", out="out").load("locate.json")["culprit"]["part"] == part
    for _ in range(2):  # It replaces its own files.
        done = project.cli("mend", "suite.yaml", out="out")
        assert done.code == 0, done.stdout + done.stderr
    found = done.load("mend.json")
    assert (found["kept"][0]["part"], found["kept"][0]["tensor"], found["confirmed"]) == (part, SPOILT[part][1], True)
    assert found["parts"][part]["exclude"] and len(found["kept"]) < found["units"] / 2
    mended = {name: f"out/mended/{name}.onnx" for name in source}
    assert all("MatMulInteger" in str(onnx.load(file)) for file in mended.values())
    assert found["bytes"]["mended"] == sum((project / file).stat().st_size for file in mended.values())
    cases = [{"name": "map", **case, "model": mended}, {"name": "folder", **case, "model": "out/mended"}]
    assert project.run(cases, out="again").code == 0
    refused = project.cli("mend", "suite.yaml", "-k", "folder", out="out")
    assert refused.code == 2 and "one of the case's own files" in refused.stderr


def test_mend_needs_the_same_parts_and_replaces_no_file_of_a_stranger(project):
    case, _ = save_quantised(project, False, "encoder")
    stranger = project.write("out/mended/decoder.onnx", "mine")
    assert (project.cli("mend", "suite.yaml", out="out").code, stranger.read_text()) == (2, "mine")
    project.write(
        "suite.yaml", [{"name": "a", **case, "reference": {"model": save_export(project / "s", merged=True)}}]
    )
    done = project.cli("mend", "suite.yaml", out="other")
    assert done.code == 3 and "the model has the parts" in done.stderr
