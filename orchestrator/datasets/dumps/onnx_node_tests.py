"""Write out the node tests that the installed onnx package generates in memory."""

import json
import subprocess
import sys
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.system.cache import fill_once, get_cache_folder
from orchestrator.system.fingerprint import hash_facts


def prepare_node_tests() -> Path:
    return fill_once(get_cache_folder() / "onnx-node-tests" / hash_facts(metadata.version("onnx")), _write_in_a_child)


def _write_in_a_child(folder: Path) -> None:
    done = subprocess.run([sys.executable, "-P", "-m", __name__, folder], capture_output=True, text=True, check=False)
    if done.returncode:
        raise DataError(f"onnx's node tests can't be generated: {done.stderr.strip()[-500:]}")


def write_tests(root: Path) -> None:
    from onnx.backend.test.loader import load_model_tests

    for test in load_model_tests(kind="node"):
        folder = root / test.name
        if test.model is None:  # Older releases ship the folders.
            folder.symlink_to(str(test.model_dir))
            continue
        folder.mkdir()
        (folder / "model.onnx").write_bytes(test.model.SerializeToString())
        (folder / "data.json").write_text(json.dumps({"rtol": test.rtol, "atol": test.atol}))
        for number, sides in enumerate(test.data_sets or ()):
            data_set = folder / f"test_data_set_{number}"
            data_set.mkdir()
            graph = test.model.graph
            for role, values, infos in zip(("input", "output"), sides, (graph.input, graph.output), strict=True):
                for i, (value, info) in enumerate(zip(values, infos, strict=False)):
                    (data_set / f"{role}_{i}.pb").write_bytes(_to_proto(value, info).SerializeToString())


def _to_proto(value: Any, info: Any) -> Any:
    import numpy as np
    import onnx

    if isinstance(value, onnx.TensorProto):
        return value
    helper = onnx.numpy_helper
    containers = {
        "sequence_type": helper.from_list,
        "optional_type": helper.from_optional,
        "map_type": helper.from_dict,
    }
    convert: Any = containers.get(info.type.WhichOneof("value"))
    return convert(value, info.name) if convert else helper.from_array(np.asarray(value), info.name)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write_tests(Path(sys.argv[1]))
