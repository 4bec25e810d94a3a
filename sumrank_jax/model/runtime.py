"""Process-wide set-up that every model needs."""

import ctypes
import os
import platform
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax
from jax._src import xla_bridge

from sumrank_jax.core.errors import ModelError
from sumrank_jax.model import compiled

COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # by default, XLA's loops use only half of AVX-512's width
    "xla_gpu_enable_triton_gemm": False,  # cuBLAS needs no autotuning, which would slow each new shape's compilation
}

_forked = False
_events: Counter[str] = Counter()
jax.monitoring.register_event_duration_secs_listener(lambda event, duration_secs, **_: _events.update([event]))


def prepare() -> None:
    """Call this before a model is loaded."""
    check_not_forked()
    compiled.install()


def check_not_forked() -> None:
    """JAX's threads don't survive a fork, so any computation in the child would hang waiting for them."""
    if _forked:
        raise ModelError(
            "this process was forked after JAX had started, and JAX can't run in it: spawn workers instead "
            '(multiprocessing.get_context("spawn")), or load the model after the fork (gunicorn without --preload)'
        )


def _note_fork() -> None:
    global _forked
    _forked = bool(xla_bridge._backends)  # the public check takes a lock, which a thread of the parent may have held


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def programs_compiled() -> int:
    """The number of programs compiled in this process, including those read from the cache."""
    return _events["/jax/core/compile/backend_compile_duration"]


def release_freed_memory() -> None:
    """glibc keeps freed memory in per-thread arenas, so a batch's memory would otherwise be held several times."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def runs_at_once(devices: int) -> int:
    """On a single CPU device, a second program uses the cores that the first leaves idle."""
    return 2 if on_cpu() and devices == 1 else 1


def overlapped[Item, Result](
    run: Callable[[Item], Result], items: Iterable[Item], devices: int = 1
) -> Iterator[Result]:
    """Like `map`, but with up to `runs_at_once` calls running concurrently."""
    if (count := runs_at_once(devices)) == 1:
        yield from map(run, items)
        return
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(count) as threads:
        for item in items:
            running.append(threads.submit(lambda item: jax.block_until_ready(run(item)), item))
            if len(running) > count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def on_one_cpu() -> bool:
    """Whether the current mesh, if any, is a single CPU device."""
    return on_cpu() and jax.sharding.get_abstract_mesh().size <= 1
