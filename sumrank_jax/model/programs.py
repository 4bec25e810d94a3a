"""`jax.jit` that keeps its traced programs between runs.

JAX's compilation cache is keyed by the lowered program, so each process would still trace and lower every function,
which takes longer than ranking a small list. Here the lowered program is stored under a digest of everything that
tracing depends on: this package's source, the libraries, JAX's settings, the device, and the arguments' structure and
types. `jax.jit` still handles dispatch, donation and compilation.

The key can't see code that is patched at run time. To try such a change, set JAX_ENABLE_COMPILATION_CACHE=false.
"""

import dataclasses
import functools
import hashlib
import inspect
import io
import os
import pickle
import re
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import flax
import jax
import jaxlib
import numpy as np
from jax._src import core
from jax._src.export import _export as jax_export

from sumrank_jax.core.files import atomic_path, cache_folder

_PACKAGE = Path(__file__).parents[1]
_KEYED = {_PACKAGE.name, "flax", "jax", "jaxlib", "numpy", "ml_dtypes", *sys.stdlib_module_names}
# Hashed at import, since later edits to a file don't change the code that runs.
PACKAGE_SOURCE = [hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(_PACKAGE.rglob("[!.]*.py"))]


def stored_jit(*, static_argnames: str | tuple[str, ...] = (), **options: Any) -> Callable[[Any], Any]:
    """A decorator with `jax.jit`'s options, for a function of this package that reads no state but its arguments."""
    static = (static_argnames,) if isinstance(static_argnames, str) else static_argnames
    return lambda function: _Program(function, static, options)


class _Program:
    def __init__(self, function: Callable[..., Any], static: tuple[str, ...], options: dict[str, Any]) -> None:
        @functools.wraps(function)
        def stored(*args: Any, **kwargs: Any) -> Any:
            arguments = inspect.signature(function).bind(*args, **kwargs).arguments
            fixed = {name: arguments.pop(name) for name in static if name in arguments}
            return _call_stored(function, fixed, arguments)

        self._plain = jax.jit(function, static_argnames=static, **options)
        self._stored = jax.jit(stored, static_argnames=static, **options)
        self.trace, self.lower = self._plain.trace, self._plain.lower

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Use plain jit under a transformation or with several devices.

        A stored program can't be differentiated or batched, and its key doesn't cover sharding.
        """
        can_store = jax.config.jax_enable_compilation_cache and jax.device_count() == 1 and core.trace_state_clean()
        return (self._stored if can_store else self._plain)(*args, **kwargs)

    def _cache_size(self) -> int:
        return self._plain._cache_size() + self._stored._cache_size()  # type: ignore[attr-defined]


def _call_stored(function: Callable[..., Any], fixed: dict[str, Any], arguments: dict[str, Any]) -> Any:
    """Runs while `jax.jit` traces: once in a process for each set of shapes."""
    leaves, structure = jax.tree.flatten(arguments)
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in map(jax.typeof, leaves)]

    def flat(*leaves: Any) -> Any:
        return function(**fixed, **jax.tree.unflatten(structure, leaves))

    program = None
    if key := _key(function.__module__, function.__qualname__, fixed, structure, repr(types)):
        file = cache_folder() / "traced" / f"{function.__name__}-{key}"
        program = _read(file) or _export(flat, types, file)
    return program.call(*leaves) if program else flat(*leaves)


def _read(file: Path) -> jax.export.Exported | None:
    with suppress(OSError, zlib.error):  # zlib's checksum finds damage
        return pickle.loads(zlib.decompress(file.read_bytes()))
    return None


def _export(function: Callable[..., Any], types: list[Any], file: Path) -> jax.export.Exported | None:
    try:
        program = dataclasses.replace(jax.export.export(jax.jit(function))(*types), _get_vjp=None)
        if b"lapack_" not in program.mlir_module_serialized:
            program = dataclasses.replace(program, platforms=_WithoutLapack(program.platforms))
        entry = zlib.compress(pickle.dumps(program))
    # JAX can't export every kernel. If the function itself failed, the caller's own trace raises the error again.
    except Exception:
        return None
    with suppress(OSError), atomic_path(file) as temporary:
        temporary.write_bytes(entry)
    return program


def _key(*call: Any) -> str | None:
    """None if the call holds something that no key can cover, such as a class of the user's own."""
    settings = {name: value for name, value in jax.config.values.items() if name != "jax_compilation_cache_dir"}
    settings |= {name: value for name, value in os.environ.items() if re.match("SUMRANK_(?!CACHE$)", name)}
    context = repr((sorted(settings.items()), jax.sharding.get_abstract_mesh()))
    pickler = _KeyPickler(content := io.BytesIO())
    pickler.fast = True  # disables the memo, which would make the bytes depend on object identity
    try:
        pickler.dump((PACKAGE_SOURCE, _platform(), context, call))
    except (pickle.PicklingError, TypeError, ValueError, AttributeError):
        return None
    return hashlib.sha256(content.getvalue()).hexdigest()


@functools.cache
def _platform() -> str:
    device, info = jax.devices()[0], Path("/proc/cpuinfo")
    instructions = re.findall(r"(?m)^(?:flags|Features).*", info.read_text())[:1] if info.exists() else []
    versions = [library.__version__ for library in (jax, jaxlib, flax, np)]
    return repr((sys.version, versions, device.device_kind, device.client.platform_version, instructions))


class _KeyPickler(pickle.Pickler):
    """Pickle stores classes and functions by name, which is safe only if the key covers their source or version."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value.__module__.partition(".")[0] not in _KEYED:
            raise pickle.PicklingError(f"the key doesn't cover {value}")
        return NotImplemented


class _WithoutLapack(tuple[str, ...]):
    """Marks a program that calls no LAPACK routine, to skip the 0.2 s that JAX takes to import SciPy's LAPACK."""


def _load_lapack(platforms: tuple[str, ...], load: Any = jax_export._ensure_backends_initialized) -> None:
    if not isinstance(platforms, _WithoutLapack):
        load(platforms)


jax_export._ensure_backends_initialized = _load_lapack
