"""Process-wide set-up that every model wants."""

import ctypes
import functools
import platform

import jax

from sumrank_jax.core.files import cache_folder


@functools.cache
def prepare() -> None:
    """Keep compiled programs between runs, unless the user has already chosen where."""
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def release_freed_memory() -> None:
    """glibc keeps what each thread frees for that thread, so a large cache's memory would be held several times."""
    if on_cpu() and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def on_one_cpu() -> bool:
    """Whether the current mesh, if any, is a single CPU device."""
    return on_cpu() and jax.sharding.get_abstract_mesh().size <= 1
