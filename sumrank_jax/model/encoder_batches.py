"""Run an encoder over rows of any lengths, in few compiled shapes and with little padding."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from sumrank_jax.core.progress import progress
from sumrank_jax.model import runtime
from sumrank_jax.model.buckets import bucket
from sumrank_jax.model.encoder_tokenizer import Row
from sumrank_jax.model.programs import stored_jit

_BATCHES_IN_FLIGHT = 16


@stored_jit(compiler_options=runtime.COMPILER_OPTIONS)
def _forward(network: Any, tokens: jax.Array, segments: jax.Array, visible: jax.Array) -> jax.Array:
    return network(tokens, segments, visible)


def run_encoder(network: Any, rows: Sequence[Row], longest: int) -> list[np.ndarray]:
    """The network's output for each row. Per-token outputs include the padding positions."""
    outputs: dict[int, np.ndarray] = {}
    # A CPU is fastest when a batch stays in its cache.
    planned = batches([len(row.tokens) for row in rows], 640 if runtime.on_cpu() else 8192, longest)

    def run(batch: tuple[list[int], tuple[int, int]]) -> tuple[list[int], jax.Array]:
        return batch[0], _forward(network, *pad([rows[i] for i in batch[0]], batch[1]))

    with progress("encoding", len(rows), "text") as bar:
        for group in itertools.batched(runtime.overlapped(run, planned), 1 if runtime.on_cpu() else _BATCHES_IN_FLIGHT):
            for indices, output in group:
                outputs.update(zip(indices, np.asarray(output), strict=False))
                bar.update(len(indices))
    return [outputs[index] for index in range(len(rows))]


def batches(lengths: Sequence[int], tokens: int, longest: int) -> Iterator[tuple[list[int], tuple[int, int]]]:
    """Each batch's row indices and shape, longest first.

    Each bucketed length has a single batch shape, so spare rows in a batch are filled with the next longest inputs.
    """
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__)
    unit, steps = (32, 4) if runtime.on_cpu() else (64, 2)
    while waiting:
        length = min(bucket(lengths[waiting[-1]], unit, steps), longest)
        count = max(1, tokens // length)
        yield waiting[-count:], (count, length)
        del waiting[-count:]


def pad(rows: list[Row], shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
    tokens, segments, visible = np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape, bool)
    for index, row in enumerate(rows):
        tokens[index, : len(row.tokens)] = row.tokens
        segments[index, row.first_segment : len(row.tokens)] = 1
        visible[index, : row.visible] = True
    return tokens, segments, visible
