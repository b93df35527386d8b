"""Make a case of each ONNX test folder, for `discover`."""

import os
import re
from pathlib import Path
from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.tensors.files.tensor_files import explain_read_errors, load_json, to_natural_key
from orchestrator.tensors.files.text_files import read_numbered_lines

NODE_TESTS = "onnx://node"
_USUAL_ATOL = 1e-7
_CONFIG_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol", "atol": "atol", "rtol": "rtol"}


def find_test_folders(root: Path) -> dict[str, Path]:
    """Find the test folders, by their path below `root`. One that lacks its model or data is kept, to fail."""
    found = []
    for parent, folders, files in os.walk(root, followlinks=True):
        if "model.onnx" in files or any(name.startswith("test_data_set_") for name in folders):
            found.append(Path(parent))
            folders.clear()
        folders[:] = [name for name in folders if not name.startswith(".")]
    return {
        each.relative_to(root).as_posix() if each != root else root.name: each
        for each in sorted(found, key=to_natural_key)
    }


def build_keys(folder: Path) -> dict[str, Any]:
    return {"model": str(folder / "model.onnx"), "dataset": {"format": "onnx", "folder": str(folder)}}


def read_default_check(folder: Path) -> dict[str, Any]:
    bounds: dict[str, Any] = {"rtol": 1e-3, "atol": _USUAL_ATOL}
    if (file := folder / "data.json").exists():
        stated = load_json(file)
        with explain_read_errors(file):
            bounds |= {key: float(stated[key]) for key in bounds if key in stated}
    elif (file := folder / "config.txt").exists():  # ONNX Runtime's `key:value` lines.
        for number, line in read_numbered_lines(file):
            key, *rest = re.split(r"\s*[:=]\s*", line, maxsplit=1)
            if key in _CONFIG_KEYS:
                try:
                    bounds[_CONFIG_KEYS[key]] = float(*rest or [""])
                except ValueError:
                    raise DataError(f"{file}:{number}: {key} needs a number") from None
    if bounds["atol"] == _USUAL_ATOL:  # Nobody chose it for these values.
        bounds["max_atol"] = "1%"
    return {"mode": "tolerance", **bounds, "nonfinite": "match_all"}
