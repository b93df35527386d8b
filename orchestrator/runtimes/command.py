"""Any program as a runtime: a vendor's binary, or a script that reaches a board over ssh or adb."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from orchestrator import dtypes, plugins, user_code
from orchestrator.data import tensor_files, tensor_writer
from orchestrator.data.sources import Extent, Raw, Source
from orchestrator.data.specs import DTypeName, Text
from orchestrator.dtypes import Values
from orchestrator.errors import CaseError, DataError, UnavailableError
from orchestrator.notices import Code, Notice, note
from orchestrator.runtimes.base import Request, Runtime, usable_cores
from orchestrator.wording import how_it_ended, listing


class RawOutput(plugins.Options):
    dtype: DTypeName | None = None
    shape: list[int] | None = None


class CommandOptions(plugins.Options):
    argv: list[Text] = Field(min_length=1, description="With {model}, {inputs}, {outputs}, {device} and {threads}.")
    format: Literal["npy", "bin"] = Field("npy", description="Of the files in the two folders.")
    outputs: dict[str, RawOutput] = Field({}, description="What raw outputs hold, where `expected` doesn't say.")


class Command(Runtime):
    Options = CommandOptions
    needs_model = False
    knows_devices = False

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        _require_program(request.options.argv[0], request.folder)
        if request.device != "cpu":
            text = f"that {request.device} ran it rests on the command's word"
            self.warnings.append(Notice(text, Code.UNVERIFIED_DEVICE))

    @classmethod
    def require_device(cls, device: str, options: Any) -> None:
        """The device may be on another machine, so only the command can tell."""

    def _prepare(self, folder: Path, inputs: Values) -> list[str]:
        for each in ("inputs", "outputs"):
            (folder / each).mkdir()
        for name, value in inputs.items():
            if not isinstance(value, np.ndarray):
                raise DataError(f"a command takes only tensors, and input {name!r} is not one")
            file = folder / "inputs" / tensor_writer.file_name_for(name, f".{self.request.options.format}")
            tensor_writer.write_tensor(file, value)
        fields = {
            "model": self.request.model,
            "inputs": folder / "inputs",
            "outputs": folder / "outputs",
            "device": self.request.device,
            "threads": self.request.threads or usable_cores(),
        }
        pattern = re.compile(rf"\{{({'|'.join(fields)})\}}")
        return [pattern.sub(lambda match: str(fields[match[1]]), word) for word in self.request.options.argv]

    def _execute(self, argv: list[str]) -> None:
        code = subprocess.run(argv, cwd=self.request.folder, stdin=subprocess.DEVNULL, check=False).returncode
        if code:
            raise CaseError("run", f"{argv[0]} {how_it_ended(code)}")

    def infer(self, inputs: Values) -> Values:
        options = self.request.options
        with tempfile.TemporaryDirectory() as folder:
            self._execute(self._prepare(Path(folder), inputs))
            sources = tensor_files.read_folder(Path(folder, "outputs"), suffixes=(f".{options.format}",))
        if not sources:
            raise CaseError("run", f"{options.argv[0]} wrote no NAME.{options.format} into {{outputs}}")
        if unwritten := sorted(options.outputs.keys() - sources.keys()):
            text = f"`options.outputs` names {listing(unwritten)}, which the command didn't write"
            self.warnings.append(Notice(text, Code.UNUSED_OPTION))
        return {name: self._read(name, source) for name, source in sources.items()}

    def _read(self, name: str, source: Source) -> Any:
        """A raw output that `options.outputs` leaves open stays unread, to take after the other side."""
        stated = self.request.options.outputs.get(name, RawOutput())
        source.label = f"the command's output {name!r}"
        source.dtype = dtypes.parse(stated.dtype) if stated.dtype else None
        source.shape = None if stated.shape is None else tuple(stated.shape)
        is_open = source.own_dtype is None or (isinstance(source, Raw) and source.extent != Extent.SHAPE)
        return source if is_open else source.read()

    def bind(self, inputs: Values) -> Callable[[], object]:
        folder = tempfile.TemporaryDirectory()
        argv = self._prepare(Path(folder.name), inputs)
        self.warnings.append(note("a command's latency includes starting it, and its reading and writing of files"))

        def call() -> object:
            self._execute(argv)
            return folder  # It lasts for as long as this holds it.

        return call

    @classmethod
    def program_files(cls, options: dict[str, Any], folder: Path) -> list[Path]:
        words = [word for word in _words_of(options) if not word.startswith("/") and len(word) < 255]
        return [folder / word for word in words if (folder / word).is_file()]

    @classmethod
    def would_run(cls, model: object, options: dict[str, Any], own_options: dict[str, Any] | None) -> bool:
        if own_options and "argv" in own_options:
            return True
        return not ("model" in cls.ignored_keys(options) or (isinstance(model, str) and user_code.is_code(model)))

    @classmethod
    def ignored_keys(cls, options: dict[str, Any]) -> dict[str, str]:
        return {
            key: f"`{key}` has no effect: the command's `argv` holds no {{{key}}}"
            for key in ("model", "device", "threads")
            if not any(f"{{{key}}}" in word for word in _words_of(options))
        }


def _require_program(program: str, folder: Path) -> None:
    """Only one that is absent is `unavailable`, since that may skip the case."""
    name = folder / program if "/" in program else program
    if "{" in program or shutil.which(name):
        return
    if found := shutil.which(name, mode=os.F_OK):
        raise CaseError("load", f"{found} is not executable; run `chmod +x` on it")
    raise UnavailableError(f"no program {program!r} can be run here")


def _words_of(options: dict[str, Any]) -> list[str]:
    argv = options.get("argv")
    return list(map(str, argv)) if isinstance(argv, list) else []
