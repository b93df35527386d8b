"""Runs a build's function in a process of its own, where all that is imported and read is the function's doing."""

import dataclasses
import faulthandler
import json
import os
import sys
import traceback
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import user_code
from orchestrator.data.cache import cache_folder
from orchestrator.errors import CaseError, describe, shortage_behind
from orchestrator.fingerprint import Fingerprint
from orchestrator.telemetry import block_openvino_telemetry
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import is_installed

RECEIPT = ".built"  # In the build's folder: the model's path and fingerprint, or an error.
BUILT = "build"  # An argument {BUILT: path} arrives as a Path.


class Order(NamedTuple):
    function: str
    args: dict[str, Any]
    folder: str
    named: list[str]  # The recipe's file, and those that the suite names for it.


class _Watch:
    """Sees the files that Python opens. Those that native code opens must be named by the suite."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._modules_before = set(sys.modules)
        sys.addaudithook(self._hear)

    def _hear(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int):
            is_read = details[2] & os.O_ACCMODE == os.O_RDONLY
            (self._read if is_read else self._written).add(os.path.abspath(os.fsdecode(details[0])))  # noqa: PTH100

    def fingerprint(self, folders: set[Path]) -> Fingerprint:
        """Of the modules and libraries imported, and of the files read within `folders`."""
        read = [Path(file) for file in self._read - self._written if not file.endswith(".pyc")]
        files = [str(file) for file in read if file.is_file() and any(map(file.is_relative_to, folders))]
        modules = {name: sys.modules[name] for name in sys.modules.keys() - self._modules_before}
        files += [getattr(module, "__dict__", {}).get("__file__") or "" for module in modules.values()]
        own = [
            x
            for x in files
            if Path(x).is_absolute() and not (is_installed(x) or Path(x).is_relative_to(cache_folder()))
        ]
        providers = metadata.packages_distributions()
        libraries = {library for name in modules for library in providers.get(name, ())}
        return Fingerprint.of(sorted(filter(os.path.isfile, own)), sorted(libraries)) | IMPORTER.loaded


def _as_argument(value: Any) -> Any:
    if isinstance(value, dict) and BUILT in value:
        return Path(value[BUILT])
    return [_as_argument(item) for item in value] if isinstance(value, list) else value


def _run(order: Order) -> dict[str, Any]:
    folder, home, watch = Path(order.folder), user_code.file_of(order.function).parent, _Watch()
    user_code.load_object(order.function)
    os.chdir(home)
    returned = user_code.call(order.function, folder, **{name: _as_argument(x) for name, x in order.args.items()})
    model = (folder / returned).resolve() if isinstance(returned, str | Path) else None
    if model is None or not model.exists() or not model.is_relative_to(folder.resolve()):
        raise CaseError("load", f"{order.function} must return the path of a model in `folder`, not {returned!r}")
    places = {each for path in order.named for each in (Path(path).parent, Path(path).parent.resolve())}
    fingerprint = watch.fingerprint(places).relative_to(home)
    return {"model": str(model.relative_to(folder.resolve())), "fingerprint": dataclasses.asdict(fingerprint)}


def main() -> None:
    faulthandler.enable()
    block_openvino_telemetry()
    order = Order(*json.load(sys.stdin))
    os.environ["ORCHESTRATOR_CACHE"] = str(cache_folder())  # It may be relative to the folder that this leaves.
    try:
        receipt = _run(order)
    except BaseException as error:
        traceback.print_exception(error)
        failure = f"the build {order.function} failed: {shortage_behind(error) or describe(error)}"
        receipt = {"error": str(error) if isinstance(error, CaseError) else failure}
    Path(order.folder, RECEIPT).write_text(json.dumps(receipt), encoding="utf-8")
    os._exit(0)  # A thread that the function left running must not hold it up.


if __name__ == "__main__":
    main()
