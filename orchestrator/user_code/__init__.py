"""These modules load `file.py:name`, and run that code with imports of its own."""

import pkgutil
from pathlib import Path
from typing import Any

from orchestrator.common.errors import CaseError, describe
from orchestrator.common.wording import suggest
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import resolve_on
from orchestrator.user_code.scope import Account, Scope


def is_code(reference: str) -> bool:
    """Tell whether a text reads `file.py:name`."""
    file, _, name = reference.rpartition(":")
    return file.lower().endswith(".py") and name.isidentifier()


def get_file(reference: str) -> Path:
    return Path(reference.rpartition(":")[0] if is_code(reference) else reference)


def get_scope(reference: str) -> Scope:
    """Return the file's scope. Call its code `with` this, since the code may import more as it goes."""
    return IMPORTER.get_scope(get_file(reference).absolute())


def mark_as_a_side(reference: str) -> None:
    if is_code(reference):
        get_scope(reference).is_a_side = True


def describe_imports(reference: str) -> Account:
    return get_scope(reference).give_account()


def list_rivals_beside(reference: str) -> list[str]:
    """List the modules beside that file which its imports would get in place of a library."""
    folder = str(get_file(reference).absolute().parent)
    entries = [each for each in IMPORTER.list_library_path() if each != folder]
    return sorted(each.name for each in pkgutil.iter_modules([folder]) if resolve_on(each.name, entries))


def load_object(reference: str) -> Any:
    scope, name = get_scope(reference), reference.rpartition(":")[2]
    if scope.module is None and not scope.file.is_file():
        raise CaseError("load", f"no such file: {scope.file}")
    try:
        module = scope.load()
    except Exception as error:
        raise CaseError("load", f"{scope.file} can't be imported: {describe(error)}") from error
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise CaseError("load", f"{scope.file} has no {name!r}; {suggest(name, public)}")
    return getattr(module, name)


def call(reference: str, /, *args: Any, **kwargs: Any) -> Any:
    function = load_object(reference)
    with get_scope(reference):
        return function(*args, **kwargs)
