import numpy as np
import onnx

from models import save_onnx


def test_discovered_folders_bring_their_own_tolerance(project):
    extras = {
        "plain": {},
        "json": {"data.json": '{"atol": 0.5}'},
        "deep/config": {"config.txt": "per_sample_tolerance:0.5\n"},
    }
    for name, files in extras.items():
        save_onnx(project / f"found/{name}/model.onnx", "g (float[2] x) => (float[2] y) { y = Abs(x) }")
        for file, values in {"input_0": [-1, np.nan], "output_0": [1.25, np.nan]}.items():
            tensor = onnx.numpy_helper.from_array(np.array(values, "f4"))
            project.write(f"found/{name}/test_data_set_0/{file}.pb", tensor.SerializeToString())
        for file, text in files.items():
            project.write(f"found/{name}/{file}", text)
    project.write("found/hollow/model.onnx", (project / "found/plain/model.onnx").read_bytes())
    run = project.run(
        [{"name": "t", "discover": "found", "matrix": {"runtime": ["onnx"]}}, {"name": "u", "discover": "absent"}]
    )
    assert run.ends == {
        "t/deep/config[runtime=onnx]": "passed",
        "t/hollow[runtime=onnx]": "data",
        "t/json[runtime=onnx]": "passed",
        "t/plain[runtime=onnx]": "failed",
        "u": "load",
    }
