"""Both sides run in one process, so the model's code may change what the reference answers: it may patch a library.

Outputs are therefore kept together with the code that could have done that, and serve only beside the same code.
"""

import ast
import functools
import itertools
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from orchestrator import user_code
from orchestrator.system.fingerprint import hash_contents
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import get_attribute

_CHANGES_A_SETTING = re.compile(
    r"(?!set_(seed|grad_enabled|num_threads|printoptions|verbosity)|disable_progress|apply_(along|over|rotary))"
    r"((set|use|enable|disable|apply|register)(_\w+)?|update|setattr|setdefault|putenv|(\w+_)?(monkey)?patch(_\w+)?)"
)
_GIVE_MODULES = "import_module", "__import__", "getattr", "vars"
# Tensors, modules of PyTorch, generators of random numbers and cached functions have these.
_MARKS_OF_DATA = "__array__", "state_dict", "random", "cache_info"


class _Habits(NamedTuple):
    meddles: bool = False  # It changes something that it has imported.
    seeds: bool = False
    has_settings: bool = False  # Its functions change its variables, for whoever calls them.


def list_meddlers(reference: str | None, others: Collection[str]) -> dict[str, str]:
    """Map the files that may change a reference's answers to their digests.

    `reference` is the file of its code, if it has any. `others` are the case's other Python files.
    """
    files = {*others, *(file for file in IMPORTER.list_files() if file != reference)}
    code = {file: [file] for file in files} | {file: [*x.files] for file, x in IMPORTER.find_code_of(files).items()}
    may_draw = reference is not None and not _read_habits(reference).seeds
    meddlers = set[str]()
    for file, modules in code.items():
        habits = {module: _read_habits(module) for module in modules}
        if any(x.meddles or (x.seeds and may_draw) or (x.has_settings and own != file) for own, x in habits.items()):
            meddlers.update(modules)
    return {file: hash_contents(file) for file in sorted(meddlers)}


def _read_habits(file: str) -> _Habits:
    return _parse_habits(file, hash_contents(file)) if file.endswith(".py") else _Habits()


@functools.cache
def _parse_habits(file: str, _digest: str) -> _Habits:
    try:
        nodes = list(ast.walk(ast.parse(Path(file).read_bytes())))
    except (OSError, SyntaxError, ValueError):  # It can't be imported either.
        return _Habits()
    imported = _find_imported_names(nodes)
    stored = (x for x in nodes if isinstance(x, ast.Attribute | ast.Subscript) and not isinstance(x.ctx, ast.Load))
    calls = [[*_list_names(x.func)] for x in nodes if isinstance(x, ast.Call)]
    called = [names[-1] for names in calls if names and (names[0] in imported or names == ["setattr"])]
    return _Habits(
        any(next(_list_names(x), "") in imported for x in stored) or any(map(_CHANGES_A_SETTING.fullmatch, called)),
        any("seed" in name for name in called),
        any(isinstance(x, ast.Global) for x in nodes),
    )


def _find_imported_names(nodes: list[ast.AST]) -> set[str]:
    """Return the names that may stand for something imported, under whichever alias."""
    names = {*_GIVE_MODULES, *((x.asname or x.name).partition(".")[0] for x in nodes if isinstance(x, ast.alias))}
    bindings = [
        (target.id, next(_list_names(value), ""))
        for targets, values in _list_bindings(nodes)
        for target, value in itertools.product(_unpack(targets), _unpack(values))
        if isinstance(target, ast.Name)
    ]
    while more := {alias for alias, source in bindings if source in names} - names:
        names |= more
    return names


def _list_bindings(nodes: list[ast.AST]) -> Iterator[tuple[Sequence[ast.expr], Sequence[ast.expr | None]]]:
    """Yield names with what they may be given. Any parameter of the file's functions may get any argument."""
    parameters = {
        x.name: [ast.Name(each.arg) for each in ast.walk(x.args) if isinstance(each, ast.arg)]
        for x in nodes
        if isinstance(x, ast.FunctionDef)
    }
    for node in nodes:
        match node:
            case ast.Assign(targets, value):
                yield targets, [value]
            case ast.AnnAssign(target=target, value=given) | ast.NamedExpr(target, given):
                yield [target], [given]
            case ast.For(target, value) | ast.comprehension(target, value):
                yield [target], [value]
            case ast.Call(ast.Name(name), args, keywords):
                yield parameters.get(name, []), [*args, *(each.value for each in keywords)]


def _unpack(nodes: Sequence[ast.expr | None]) -> Iterator[ast.expr]:
    for node in filter(None, nodes):
        yield from _unpack(node.elts) if isinstance(node, ast.Tuple | ast.List) else [node]


def _list_names(node: ast.expr) -> Iterator[str]:
    """Yield the names in a dotted one, from the left."""
    if isinstance(node, ast.Attribute | ast.Subscript):
        yield from _list_names(node.value)
    if isinstance(node, ast.Attribute | ast.Name):
        yield node.attr if isinstance(node, ast.Attribute) else node.id
    if isinstance(node, ast.Call) and (names := [*_list_names(node.func)]) and names[-1] in _GIVE_MODULES:
        is_a_lookup = names[-1] in ("getattr", "vars") and node.args
        yield from _list_names(node.args[0]) if is_a_lookup else names[-1:]


def share_data(reference: str, others: Collection[str]) -> bool:
    """Tell whether they have a module in common that holds tensors. Those may have been drawn at random."""
    code = IMPORTER.find_code_of([reference, *others])
    shared = {module for file in code.keys() & others for module in code[file].files} & code[reference].files.keys()
    packages = user_code.get_scope(reference).packages.values()
    modules = [*sys.modules.values(), *(module for package in packages for module in package.modules.values())]
    return any(_is_data(list(vars(x).values()), depth=3) for x in modules if get_attribute(x, "__file__") in shared)


def _is_data(value: object, depth: int) -> bool:
    if isinstance(value, dict | list | tuple):
        return depth > 0 and any(_is_data(x, depth - 1) for x in (value.values() if isinstance(value, dict) else value))
    return not isinstance(value, ModuleType) and any(hasattr(type(value), mark) for mark in _MARKS_OF_DATA)
