"""Process-wide set-up that every model wants."""

import ctypes
import functools
import platform

import jax

from sumrank_jax.core.files import cache_folder

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


@functools.cache
def prepare() -> None:
    """Keep compiled programs between runs, unless the user has already chosen where."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def keep_freed_memory() -> None:
    """XLA on a CPU allocates its scratch space anew for each step; handing it back costs a page fault per 4 KiB."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def on_one_cpu() -> bool:
    """Whether the current mesh, if any, is a single CPU device."""
    return on_cpu() and jax.sharding.get_abstract_mesh().size <= 1
