"""This code runs first at a far end. It comes on standard input, and makes the package importable from memory."""

import __future__

import json
import sys
import zlib
from collections.abc import Sequence
from importlib.abc import InspectLoader, MetaPathFinder
from importlib.machinery import ModuleSpec
from typing import Any

_SENT = "<sent>/"
# Older versions can't evaluate our annotations.
_FLAGS = __future__.annotations.compiler_flag if sys.version_info[:2] < (3, 11) else 0


class SentSources(MetaPathFinder, InspectLoader):
    def __init__(self, sources: "dict[str, str]") -> None:
        self._sources = sources  # A file's path → its text.

    def _find_file(self, name: str) -> Any:
        stem = name.replace(".", "/")
        return next((file for file in (f"{stem}.py", f"{stem}/__init__.py") if file in self._sources), None)

    def find_spec(self, name: str, path: "Sequence[str] | None", target: Any = None) -> "ModuleSpec | None":
        file = self._find_file(name)
        return ModuleSpec(name, self, is_package=file.endswith("/__init__.py")) if file else None

    def get_source(self, fullname: str) -> str:
        return self._sources[self._find_file(fullname)]

    def get_code(self, fullname: str) -> Any:
        return compile(self.get_source(fullname), _SENT + self._find_file(fullname), "exec", _FLAGS, True)


if __name__ == "__main__":
    sys.meta_path.insert(0, SentSources(json.loads(zlib.decompress(sys.stdin.buffer.read(int(sys.argv[1]))))))
    from orchestrator.environments.far_end.guardian import main

    main()
