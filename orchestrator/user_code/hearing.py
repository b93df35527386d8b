"""Each import is heard, with who asks for it, since a finder isn't asked for what is imported already."""

import builtins
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from orchestrator.user_code.packages import UsersSource


class Asker(NamedTuple):
    """The asker is the module that imports another."""

    name: str
    source: UsersSource | None  # It is None unless the module is the user's.

    @classmethod
    def from_globals(cls, names: dict[str, Any]) -> "Asker":
        loader = names.get("__loader__")
        return cls(str(names.get("__name__")), loader if isinstance(loader, UsersSource) else None)

    @property
    def top(self) -> str:
        return self.name.partition(".")[0]


# It takes the asker, a top-level name, and a function that does the import with that name or another in its place.
Listener = Callable[[Asker, str, Callable[[str], ModuleType]], ModuleType]


def hear_imports(listener: Listener) -> None:
    """Have the listener carry out every import from now on."""
    python_import, python_import_module = builtins.__import__, importlib.import_module

    def hear_statement(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        names = globals if isinstance(globals, dict) else sys._getframe(1).f_globals
        asker = Asker.from_globals(names)
        if level:
            return listener(asker, asker.top, lambda _: python_import(name, globals, locals, fromlist, level))
        if fromlist == []:  # Compiled code imports so, in the name of whichever module called it.
            asker = Asker("", None) if asker.source else asker
        top, dot, rest = name.partition(".")
        return listener(asker, top, lambda used: python_import(used + dot + rest, globals, locals, fromlist))

    def hear_function(name: str, package: str | None = None) -> ModuleType:
        asker, (top, dot, rest) = Asker.from_globals(sys._getframe(1).f_globals), name.partition(".")
        if not top:
            return listener(asker, (package or "").partition(".")[0], lambda _: python_import_module(name, package))
        return listener(asker, top, lambda used: python_import_module(used + dot + rest))

    builtins.__import__, importlib.import_module = hear_statement, hear_function
