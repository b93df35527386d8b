"""A build's function runs in a process of its own, where all that is imported and read is the function's doing."""

import dataclasses
import faulthandler
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import user_code
from orchestrator.common.errors import CaseError, describe, find_shortage
from orchestrator.model_files.recipe_watch import RecipeWatch
from orchestrator.system.cache import get_cache_folder
from orchestrator.system.telemetry import block_openvino_telemetry

RECEIPT = ".built"  # This file in the build's folder holds the model's path and what went into it, or an error.
BUILT = "build"  # An argument {BUILT: path} arrives as a Path.


class Order(NamedTuple):
    function: str
    args: dict[str, Any]
    folder: str
    named: list[str]  # These are the recipe's file, and those that the suite names for it.
    run_id: str | None  # Unless all reads are seen, the model serves only this run. None means that `files` has them.


def _to_argument(value: Any) -> Any:
    if isinstance(value, dict) and BUILT in value:
        return Path(value[BUILT])
    return [_to_argument(item) for item in value] if isinstance(value, list) else value


def _run(order: Order) -> dict[str, Any]:
    folder, home, watch = Path(order.folder), user_code.get_file(order.function).parent, RecipeWatch()
    faulthandler.enable()
    user_code.load_object(order.function)
    os.chdir(home)
    returned = user_code.call(order.function, folder, **{name: _to_argument(x) for name, x in order.args.items()})
    model = (folder / returned).resolve() if isinstance(returned, str | Path) else None
    if model is None or not model.exists() or not model.is_relative_to(folder.resolve()):
        raise CaseError("load", f"{order.function} must return the path of a model in `folder`, not {returned!r}")
    watched = watch.conclude(
        {each for path in order.named for each in (Path(path).parent, Path(path).parent.resolve())}
    )
    return {
        "model": str(model.relative_to(folder.resolve())),
        "fingerprint": dataclasses.asdict(watched.fingerprint.relative_to(home)),
        "variables": watched.variables,
        "only_for_run": None if watched.is_complete else order.run_id,
    }


def main() -> None:
    block_openvino_telemetry()
    order = Order(*json.load(sys.stdin))
    os.environ["ORCHESTRATOR_CACHE"] = str(get_cache_folder())  # It may be relative to the folder that this leaves.
    try:
        receipt = _run(order)
    except BaseException as error:
        traceback.print_exception(error)
        failure = f"the build {order.function} failed: {find_shortage(error) or describe(error)}"
        receipt = {"error": str(error) if isinstance(error, CaseError) else failure}
    Path(order.folder, RECEIPT).write_text(json.dumps(receipt), encoding="utf-8")
    os._exit(0)  # A thread that the function left running must not hold it up.


if __name__ == "__main__":
    main()
