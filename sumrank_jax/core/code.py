"""Digests of the source code that decides a result, so that stored work can tell when that code has changed.

A digest covers a definition and every definition that it names, in its own file and through imports. It is taken from
the syntax tree, without comments, docstrings, annotations and layout, and is the same on every version of Python.
"""

import ast
import importlib.util
import json
import logging
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from etils import epath
from pydantic import BaseModel

from sumrank_jax.core.files import write_text
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.own import OwnPart

type Code = dict[str, str]  # file name -> digest of the definitions that are used from it
type _Name = tuple[str, str]  # a module, and a name in it or "*"

_PACKAGE = "sumrank_jax"
# Only code that can change a result is digested, so a faster kernel or training loop leaves stored work valid.
_DIGESTED = tuple(
    f"{_PACKAGE}.{name}"
    for name in ("training", "pipeline", "summarize", "rank", "data.blocks", "data.sentences", "data.evidence")
)
_NOT_DIGESTED = tuple(
    f"{_PACKAGE}.training.{name}"
    for name in ("checkpoints", "datasets", "hosts", "judge", "loop", "monitor", "trainer")
)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
_IGNORED_FIELDS = {"annotation", "returns", "type_params", "type_comment", "ctx", "kind", "is_lazy"}
_LEDGER = "code.json"


def code_of(*things: Any) -> Code:
    """Digest the code of these functions and classes, and of every part that these settings name."""
    pending = [name for thing in things for name in _roots(thing)]
    packages = {module.partition(".")[0] for module, _ in pending}
    seen, used = set[_Name](), defaultdict[str, set[str]](set)
    while pending:
        if (name := pending.pop()) not in seen and (source := _source(name[0], packages)):
            seen.add(name)
            for statement in source.statements:
                if name[1] == "*" or statement.binds is None or name[1] in statement.binds:
                    used[source.file].add(statement.digest)
                    pending += statement.uses
    return {file: fingerprint(sorted(used[file])) for file in sorted(used)}


def changed_files(old: Code, new: Code) -> list[str]:
    return sorted(file for file in old | new if old.get(file) != new.get(file))


def folder_for(folder: epath.Path, code: Code, keep: bool = False, quiet: bool = False) -> epath.Path:
    """The folder for this code's work: `folder` for the first version of the code, and a subfolder for each later one.

    With `keep`, a new version takes over the folder of the one that was used last.
    """
    ledger = folder / _LEDGER
    versions: list[dict[str, Any]] = json.loads(ledger.read_text()) if ledger.exists() else []
    version = next((each for each in versions if each["code"] == code), None)
    if version is None:
        version = {"code": code, "folder": versions[-1]["folder"] if versions else ""}
        if versions and not keep:
            version["folder"] = f"code-{fingerprint(code)[:12]}"
            changes = ", ".join(changed_files(versions[-1]["code"], code))
            if not quiet:
                logging.getLogger(__name__).warning(f"{changes} changed, so the work in {folder} is done again")
    if versions[-1:] != [version]:
        write_text(ledger, json.dumps([*(each for each in versions if each != version), version], indent=2))
    return folder / version["folder"]


def _roots(thing: Any) -> Iterator[_Name]:
    if isinstance(thing, OwnPart):
        thing.load()
        module, _, name = thing.kind.partition(":")
        yield module, name.partition(".")[0]
    elif isinstance(thing, BaseModel):
        if hasattr(thing, "build"):
            yield from _roots(type(thing))
        yield from _roots([value for _, value in thing])
    elif isinstance(thing, list | tuple):
        for item in thing:
            yield from _roots(item)
    elif hasattr(thing, "__qualname__"):
        yield thing.__module__, thing.__qualname__.partition(".")[0]


@dataclass(frozen=True)
class _Statement:
    binds: set[str] | None  # the names that it defines; None if it may affect anything in its module
    uses: list[_Name]
    digest: str


@dataclass(frozen=True)
class _Source:
    spec: ModuleSpec
    file: str
    statements: list[_Statement]


_SOURCES: dict[str, _Source] = {}


def _source(module: str, packages: set[str]) -> _Source | None:
    """A module's statements, or None if it isn't digested. Parsed once per import, since later edits don't run."""
    package = module.partition(".")[0]
    if package == _PACKAGE and (module in _NOT_DIGESTED or not module.startswith(_DIGESTED)):
        return None
    if not (top := _find(package)):
        return None
    place = top.origin or next(iter(top.submodule_search_locations or ()), "")
    if package not in {_PACKAGE, *packages} and (place.startswith(_LIBRARIES) or "site-packages" in place):
        return None
    if not ((spec := _find(module)) and spec.origin and spec.origin.endswith(".py")):
        return None
    if module not in _SOURCES or _SOURCES[module].spec is not spec:
        path = Path(spec.origin)
        depth = module.count(".") + 1 + (path.name == "__init__.py")
        statements = [each for node in ast.parse(path.read_bytes()).body for each in _statements(node, spec)]
        _SOURCES[module] = _Source(spec, "/".join(path.parts[-depth:]), statements)
    return _SOURCES[module]


def _find(module: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(module) if module.partition(".")[0] not in sys.stdlib_module_names else None
    except (ImportError, ValueError):  # a name in a module, or an optional import
        return None


def _statements(node: ast.stmt, spec: ModuleSpec) -> Iterator[_Statement]:
    """Each imported name counts as one statement, so that reordering or regrouping imports changes no digest."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        for bound, uses in _imports(node, spec):
            yield _Statement(None if bound == "*" else {bound}, uses, fingerprint(bound, uses))
    elif not _has_no_effect(node):
        uses = []
        for inner in _walk(node):
            if isinstance(inner, ast.Name):
                uses.append((spec.name, inner.id))
            elif isinstance(inner, ast.Import | ast.ImportFrom):
                uses += [name for _, names in _imports(inner, spec) for name in names]
        yield _Statement(_binds(node), uses, fingerprint(_plain(node)))


def _imports(node: ast.Import | ast.ImportFrom, spec: ModuleSpec) -> Iterator[tuple[str, list[_Name]]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            yield alias.asname or alias.name.partition(".")[0], [(alias.name, "*")]
        else:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), spec.parent)
            yield alias.asname or alias.name, [(module, alias.name), (f"{module}.{alias.name}", "*")]


def _binds(node: ast.stmt) -> set[str] | None:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case (
            ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)) | ast.TypeAlias(ast.Name(name))
        ):
            return {name}
    return None


def _has_no_effect(node: Any) -> bool:
    """A docstring, or what runs only in a script or a type checker."""
    if isinstance(node, ast.If):
        return ast.unparse(node.test) in ("__name__ == '__main__'", "TYPE_CHECKING") and not node.orelse
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _fields(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """The node's fields without the empty ones, since each Python version adds some."""
    for name, value in ast.iter_fields(node):
        if isinstance(value, list):
            value = [item for item in value if not _has_no_effect(item)]
        if isinstance(node, ast.JoinedStr):  # 3.12 ends some format specifications with an empty string
            value = [item for item in value if getattr(item, "value", None) != ""]
        if name not in _IGNORED_FIELDS and value is not None and value != []:
            yield name, value


def _walk(node: Any) -> Iterator[ast.AST]:
    if isinstance(node, ast.AST):
        yield node
        yield from _walk([value for _, value in _fields(node)])
    elif isinstance(node, list):
        for item in node:
            yield from _walk(item)


def _plain(node: Any) -> Any:
    if isinstance(node, ast.AST):
        return type(node).__name__, {name: _plain(value) for name, value in _fields(node)}
    return list(map(_plain, node)) if isinstance(node, list) else ascii(node)
