"""A far end is started by one command, and is then sent the package's code."""

import functools
import json
import os
import shlex
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

from orchestrator.plan.side_keys import COMMAND, EnvironmentSpec

READY = "orchestrator-far-end-is-ready"
# Any Python can run this much. The current folder leaves the path, since a file there must not stand in for a package.
_FIRST_LINE = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "sys.version_info < (3, 9) and sys.exit('Python 3.9 or later is needed, and this is ' + sys.version.split()[0]); "
    "sys.stdin.isatty() and sys.exit('the launcher must not open a terminal; leave out its -t'); "
    f"print('{READY}'); "
    "exec(sys.stdin.buffer.read({size}))"
)
_OF_OUR_OWN_PYTHON = ("PYTHONPATH", "PYTHONHOME")


class Launch(NamedTuple):
    argv: list[str]
    variables: dict[str, str]
    folder: str
    code: bytes  # It goes to standard input, once the far end has printed `READY`.
    advice: str  # It is shown if the far end doesn't answer.
    has_launcher: bool


def plan_launch(spec: EnvironmentSpec, made_python: str | None, folder: str) -> Launch:
    """Plan how to start a far end. `made_python` is the interpreter of its `packages`."""
    boot, package = _pack_code()
    python = made_python or spec.python or ("python3" if spec.launch else sys.executable)
    words = [python, "-u", "-c", _FIRST_LINE.format(size=len(boot)), str(len(package))]
    left_out = _OF_OUR_OWN_PYTHON if spec.has_own_python else ()  # They would put our packages in front of its own.
    inherited = {name: value for name, value in os.environ.items() if name not in left_out}
    if not spec.launch:
        hint = "`python` names a folder; the interpreter in a virtual environment is its bin/python"
        hint = hint if Path(python).is_dir() else ""
        return Launch(words, inherited | spec.variables, folder, boot + package, hint, has_launcher=False)
    if spec.variables:
        words = ["env", *(f"{name}={value}" for name, value in spec.variables.items()), *words]
    advice = ["`packages` are installed on this machine, so another one needs its own `python`"] if made_python else []
    if any(COMMAND in word for word in spec.launch):
        argv = [word.replace(COMMAND, " ".join(map(_quote, words))) for word in spec.launch]
    else:
        argv = [*spec.launch, *words]
        advice.append(f'a launcher must pass standard input on; one that goes through a shell needs "{COMMAND}"')
    return Launch(argv, inherited, folder, boot + package, "; ".join(advice), has_launcher=True)


def _quote(word: str) -> str:
    """Quote a word for a shell, but leave a home folder for the other machine to fill in."""
    return "~/" + shlex.quote(word[2:]) if word.startswith("~/") else shlex.quote(word)


@functools.cache
def _pack_code() -> tuple[bytes, bytes]:
    """Return the boot code and all of the package, since a plugin or a suite's Python may import any of it."""
    package = Path(__file__).parent.parent
    sources = {str(file.relative_to(package.parent)): file.read_text("utf-8") for file in package.rglob("*.py")}
    return sources["orchestrator/environments/far_end/boot.py"].encode(), zlib.compress(json.dumps(sources).encode(), 1)
