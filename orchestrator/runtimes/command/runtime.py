"""This runtime runs any program, such as a vendor's binary or a script that reaches a board over ssh or adb."""

import os
import re
import shutil
import subprocess
import tempfile
import time
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from orchestrator.common import worker_calls
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError, DataError, UnavailableError
from orchestrator.common.notices import Code, Notice, note
from orchestrator.common.wording import describe_exit, listing
from orchestrator.runtimes.base import Request, Runtime, SelfTimed, defer_options
from orchestrator.runtimes.command.resident import Acknowledgement, Resident
from orchestrator.runtimes.decoding.decoder import Decoder
from orchestrator.runtimes.decoding.graph_decoder import GraphDecoder
from orchestrator.system.file_trace import call_untraced
from orchestrator.system.machine import count_usable_cores
from orchestrator.tensors.plain import packing

if TYPE_CHECKING:
    from orchestrator.specs.models import ModelReference

_FOLDERS = "inputs", "outputs"
_CLIENTS = "ssh", "adb", "docker", "kubectl"
_LEAST_NANOSECONDS = 100  # Reading a clock twice takes about as long.


class Written(NamedTuple):
    """At a far end, a command gives its files in place of outputs, for the worker to read."""

    files: dict[str, Array]
    suffix: str
    stated: dict[str, Any]


@worker_calls.runs_in_worker
def read_written(written: Written) -> Values:
    from orchestrator.runtimes.command.output_files import read_folder

    with tempfile.TemporaryDirectory() as folder:
        for name, content in written.files.items():
            content.tofile(Path(folder, Path(name).name))
        return read_folder(Path(folder), written.suffix, written.stated)


class Command(Runtime):
    Options = defer_options("CommandOptions")
    needs_model = False
    knows_devices = False
    may_reuse_outputs = False
    writes_files = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        require_program(request.options.argv[0], request.folder, "argv")
        self._suffix = f".{request.options.format}"
        self._running: tuple[Resident, tempfile.TemporaryDirectory[str]] | None = None
        self.keeps_state = request.options.resident or None  # Each side then starts its own program.
        self.times_overhead = not request.options.resident
        if request.device != "cpu":
            text = f"that {request.device} ran it rests on the command's word"
            self.warnings.append(Notice(text, Code.UNVERIFIED_DEVICE))

    @classmethod
    def require_device(cls, device: str, options: Any) -> None:
        """Accept any device. It may be on another machine, so only the command can tell."""

    def holds_declared_state(self) -> bool:
        return False

    def _fill_argv(self, folder: Path) -> list[str]:
        fields = {
            "model": self.request.model,
            **{name: folder / name for name in _FOLDERS},
            "device": self.request.device,
            "threads": self.request.threads or count_usable_cores(),
        }
        pattern = re.compile(rf"\{{({'|'.join(fields)})\}}")
        return [pattern.sub(lambda match: str(fields[match[1]]), word) for word in self.request.options.argv]

    def _prepare(self, folder: Path, inputs: Values) -> None:
        """Write the inputs, and remove an earlier batch's files. The folders stay, since the program may be in one."""
        for name in _FOLDERS:
            (folder / name).mkdir(exist_ok=True)
            for left in (folder / name).iterdir():
                if left.is_dir() and not left.is_symlink():
                    shutil.rmtree(left)
                else:
                    left.unlink()
        for name, value in inputs.items():
            if not isinstance(value, np.ndarray):
                raise DataError(f"a command takes only tensors, and input {name!r} is not one")
            packing.write_plain(folder / "inputs" / packing.name_tensor_file(name, self._suffix), value)

    def _run_once(self, folder: Path, inputs: Values) -> int:
        """Run the program, which finds nothing of its last run, and return the nanoseconds that it alone took."""
        self._prepare(folder, inputs)
        argv, started = self._fill_argv(folder), time.perf_counter_ns()
        if code := call_untraced(subprocess.call, argv, cwd=self.request.folder, stdin=subprocess.DEVNULL):
            raise CaseError("run", f"{argv[0]} {describe_exit(code)}")
        return time.perf_counter_ns() - started

    def _ask_resident(self, inputs: Values) -> tuple[Path, Acknowledgement]:
        folder = self._running[1] if self._running else tempfile.TemporaryDirectory()
        path = Path(folder.name)
        self._prepare(path, inputs)
        self._running = self._running or (Resident(self._fill_argv(path), self.request.folder), folder)
        return path, self._running[0].run_batch()

    def rest(self) -> None:
        running, self._running = self._running, None
        if running:
            with running[1]:
                running[0].end()

    def infer(self, inputs: Values) -> Any:
        if self.request.options.resident:
            return self._collect_outputs(self._ask_resident(inputs)[0])
        with tempfile.TemporaryDirectory() as folder:
            self._run_once(Path(folder), inputs)
            return self._collect_outputs(Path(folder))

    def _list_outputs(self, folder: Path) -> list[Path]:
        files = [x for x in (folder / "outputs").iterdir() if x.suffix.lower() == self._suffix and x.name[0] != "."]
        if not files:
            when = " for this batch, before it printed `ok`" if self.request.options.resident else ""
            raise CaseError("run", f"{self.request.options.argv[0]} wrote no NAME{self._suffix} into {{outputs}}{when}")
        return files

    def _collect_outputs(self, folder: Path) -> Any:
        files, stated = self._list_outputs(folder), self.request.options.outputs
        if unwritten := sorted(stated.keys() - {urllib.parse.unquote(file.stem) for file in files}):
            text = f"`options.outputs` names {listing(unwritten)}, which the command didn't write"
            self._warn_once(Notice(text, Code.UNUSED_OPTION))
        if worker_calls.is_at_far_end():
            return self.read_outputs(folder)
        from orchestrator.runtimes.command.output_files import read_folder

        return read_folder(folder / "outputs", self._suffix, stated)

    def read_outputs(self, returned: Path) -> Any:
        """Return the files in a call's folder as they are, for `read_written`."""
        files = {file.name: np.fromfile(file, np.uint8) for file in self._list_outputs(returned)}
        return Written(files, self._suffix, self.request.options.outputs)

    def new_decoder(self) -> Decoder:
        def infer(inputs: Values) -> Values:
            outputs: Values | Written = self.infer(inputs)
            return read_written(outputs) if isinstance(outputs, Written) else outputs

        return GraphDecoder(infer, None, self.reset_state)

    def bind(self, inputs: Values) -> Callable[[], object]:
        if self.request.options.resident:
            return SelfTimed(lambda: self._time_resident(inputs))
        self._warn_once(note("a command's latency includes starting it, and its reading and writing of files"))
        folder = tempfile.TemporaryDirectory()  # It lasts for as long as the call holds it.
        return SelfTimed(lambda: self._time_one_run(Path(folder.name), inputs), Path(folder.name))

    def _time_one_run(self, folder: Path, inputs: Values) -> int:
        nanoseconds = self._run_once(folder, inputs)
        self._require_timed_outputs(folder)
        return nanoseconds

    def _time_resident(self, inputs: Values) -> int:
        folder, answer = self._ask_resident(inputs)
        self._require_timed_outputs(folder)
        if not answer.is_its_own:
            self._warn_once(note("with no time after its `ok`, its latency includes its reading and writing of files"))
        elif answer.nanoseconds < _LEAST_NANOSECONDS:
            claim = f"{self.request.options.argv[0]} reports {answer.nanoseconds / 1e6:g} ms, which would pass any gate"
            advice = f"print at least {_LEAST_NANOSECONDS / 1e6:g} ms, from a finer clock, or a bare `ok`"
            raise CaseError("run", f"{claim}; {advice}")
        return answer.nanoseconds

    def _require_timed_outputs(self, folder: Path) -> None:
        """Refuse a call with no work behind it, which must not pass for speed."""
        files = self._list_outputs(folder)
        if self._suffix == ".npy" and (empty := [file.name for file in files if not file.stat().st_size]):
            raise CaseError("run", f"{self.request.options.argv[0]} left {listing(empty)} empty in a timed call")

    @classmethod
    def explain_unmeasurable(cls, options: dict[str, Any]) -> dict[str, str]:
        if not cls.Options.model_validate(options).model_dump()["resident"]:
            return {"max_growth": "a command starts anew for each call, so `max_growth` needs `resident: true`"}
        reasons = {"requests": "a resident command takes one batch at a time, so `requests` must be 1"}
        if (program := Path(get_words(options, "argv")[0]).name) in _CLIENTS:
            reasons["max_growth"] = f"`max_growth` would measure {program} itself, not the program that it reaches"
        return reasons

    @classmethod
    def list_program_files(cls, options: dict[str, Any], folder: Path) -> list[Path]:
        return list_named_files(get_words(options, "argv"), folder)

    @classmethod
    def would_run(cls, model: "ModelReference", options: dict[str, Any], own_options: dict[str, Any] | None) -> bool:
        if own_options and "argv" in own_options:
            return True
        return "model" not in cls.explain_ignored_keys(options) and model.suffix != ".py"

    @classmethod
    def explain_ignored_keys(cls, options: dict[str, Any]) -> dict[str, str]:
        return {
            key: f"`{key}` has no effect: the command's `argv` holds no {{{key}}}"
            for key in ("model", "device", "threads")
            if not any(f"{{{key}}}" in word for word in get_words(options, "argv"))
        }


def list_named_files(words: list[str], folder: Path) -> list[Path]:
    named = [folder / word for word in words if len(word) < 255]
    return [path for path in named if path.is_relative_to(folder) and path.is_file()]


def require_program(program: str, folder: Path, key: str) -> None:
    """Refuse a program that can't run. Only an absent one is `unavailable`, since that may skip the case."""
    name = folder / program if "/" in program else program
    if "{" in program or shutil.which(name):
        return
    if found := shutil.which(name, mode=os.F_OK):
        raise CaseError("load", f"{found} is not executable; run `chmod +x` on it")
    if (folder / program).is_dir() or (" " in program and shutil.which(program.split()[0])):
        raise CaseError("load", f"{program!r} is no program; `{key}` starts with one, with an item for each argument")
    raise UnavailableError(f"no program {program!r} can be run here")


def get_words(options: dict[str, Any], key: str) -> list[str]:
    """Return the command that this option holds, which may not have been validated yet."""
    words = options.get(key)
    return list(map(str, words)) if isinstance(words, list) else []
