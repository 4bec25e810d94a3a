"""Multi-host coordination. All hosts must launch the same steps, so each shares its results and its failures."""

import functools
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from sumrank_jax.core.errors import BackendError, InputError, SumRankError

STOPPING = threading.Event()  # this host has been told to stop
_GRACE_SECONDS = 10


def connect() -> None:
    """Join the other processes. Without the JAX_ variables, JAX discovers them from Slurm or the TPU pod."""
    jax.config.update("jax_enable_preemption_service", False)  # the training loop handles SIGTERM itself
    processes, index = os.environ.get("JAX_NUM_PROCESSES"), os.environ.get("JAX_PROCESS_ID")
    try:
        if processes and index:
            jax.distributed.initialize(None, int(processes), int(index), cluster_detection_method="deactivate")
        else:
            jax.distributed.initialize()
    except ValueError as error:
        raise InputError(
            "--distributed needs a TPU pod, a Slurm job, or JAX_COORDINATOR_ADDRESS, JAX_NUM_PROCESSES and "
            f"JAX_PROCESS_ID: {error}"
        ) from None
    if jax.default_backend() == "cpu":
        # On CPUs, collectives hang if one host loads a program from the cache while another compiles it.
        jax.config.update("jax_enable_compilation_cache", False)
    list_buckets_afresh()
    gather(None)  # the first collective times out after 30 seconds, so run it while the hosts are in step


def list_buckets_afresh() -> None:
    """By default a bucket's listings are cached, so one host wouldn't see the checkpoint that another wrote."""
    import fsspec.config

    os.environ.setdefault("EPATH_USE_TF", "false")  # TensorFlow's client has caches of its own
    for protocol in ("gcs", "s3"):
        fsspec.config.conf.setdefault(protocol, {})["use_listings_cache"] = False


def count() -> int:
    """The number of hosts. Asking doesn't initialize JAX's back end, unless `connect` was called."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_leader() -> bool:
    return _index() == 0


def _index() -> int:
    return jax.process_index() if count() > 1 else 0


def gather[T](value: T) -> list[T]:
    """Every host's value."""
    if count() == 1:
        return [value]
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    size = 1 << int(multihost_utils.process_allgather(np.int32(len(data))).max()).bit_length()
    return [
        pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(np.pad(data, (0, size - len(data))))
    ]


def on_each[T](work: Callable[[], T]) -> list[T]:
    """Every host's result. If `work` fails on one, it fails on all."""
    try:
        outcome: Any = work()
    except (SumRankError, OSError) as error:
        outcome = error
    outcomes = gather(outcome)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def on_leader[T](work: Callable[[], T]) -> T:
    results: list[Any] = on_each(work if is_leader() else lambda: None)
    return results[0]


@contextmanager
def together() -> Iterator[None]:
    """A block that fails on all hosts if it fails on one."""
    failure = None
    try:
        yield
    except (SumRankError, OSError) as error:
        failure = error
    on_each(lambda: failure)


def share[Item, Result](work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]) -> list[Result]:
    """Compute `work(items)`, with the items divided among the hosts."""
    return start_shared(work, items)()


def start_shared[Item, Result](
    work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item], thread: Executor | None = None
) -> Callable[[], list[Result]]:
    """Give each host its share of `items`, and return a function that waits for all the results."""
    hosts = count()
    mine = functools.partial(work, items[_index() :: hosts])
    result = functools.partial(_result_unless_stopping, thread.submit(mine)) if thread else mine

    def results() -> list[Result]:
        shares = on_each(result)
        return [shares[index % hosts][index // hosts] for index in range(len(items))]

    return results


def _result_unless_stopping[T](future: Future[T]) -> T:
    """The signal that stops this host may have stopped the ranker's server too, so don't wait out its retries."""
    while not wait([future], _GRACE_SECONDS).done:
        if STOPPING.is_set():
            raise BackendError("it was told to stop while it waited for the ranker")
    return future.result()
