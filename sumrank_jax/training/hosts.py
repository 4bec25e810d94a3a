"""Several hosts, which must all launch the same steps: whatever one learns alone is told to all, failures too."""

import functools
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, wait
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from sumrank_jax.core.errors import BackendError, SumRankError

STOPPING = threading.Event()  # this host has been told to stop
_GRACE_SECONDS = 10


def connect() -> None:
    """Join the other processes. Where no JAX_ variables name them, JAX asks Slurm or the TPU pod."""
    jax.config.update("jax_enable_preemption_service", False)  # the training loop handles SIGTERM itself
    count, index = os.environ.get("JAX_NUM_PROCESSES"), os.environ.get("JAX_PROCESS_ID")
    if count and index:
        jax.distributed.initialize(None, int(count), int(index), cluster_detection_method="deactivate")
    else:
        jax.distributed.initialize()
    if jax.default_backend() == "cpu":
        # Only process 0 finds its programs in the cache, and on CPUs those hang in collectives with freshly made ones.
        jax.config.update("jax_enable_compilation_cache", False)


def is_leader() -> bool:
    return jax.process_index() == 0


def gather[T](value: T) -> list[T]:
    """Every host's value."""
    if jax.process_count() == 1:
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


def start_shared[Item, Result](
    work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item], thread: Executor | None = None
) -> Callable[[], list[Result]]:
    """Give each host its share of `items`, and return a function that waits for all the results."""
    count = jax.process_count()
    mine = functools.partial(work, items[jax.process_index() :: count])
    result = functools.partial(_result_unless_stopping, thread.submit(mine)) if thread else mine

    def results() -> list[Result]:
        shares = on_each(result)
        return [shares[index % count][index // count] for index in range(len(items))]

    return results


def _result_unless_stopping[T](future: Future[T]) -> T:
    """What stops this host may have stopped its server too, and then there is no time for retries."""
    while not wait([future], _GRACE_SECONDS).done:
        if STOPPING.is_set():
            raise BackendError("it was told to stop while it waited for the ranker")
    return future.result()
