"""The attention mask of a packed row, which holds tries of sequences (see packing.py).

The queries are a row's last tokens; keys before them come from an earlier pass.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

BLOCK = 128  # queries that are handled together
MASKED = -1e30
COSTLY = "costly"  # the `checkpoint_name` of activations that are saved for the backward pass


class Mask(NamedTuple):
    ends: Array  # [rows, keys]: the index after each key's last descendant
    order: Array  # [rows, blocks, keys]: key indices for each block of queries, those visible to the block first
    counts: Array  # [rows, blocks]: how many keys are visible to each block


def forest_mask(ends: Array, queries: int) -> Mask:
    keys = ends.shape[1]
    starts = jnp.arange(keys - queries, keys, BLOCK)[:, None]
    seen = (jnp.arange(keys) < starts + BLOCK) & (ends[:, None] > starts)
    return Mask(ends, jnp.argsort(~seen, stable=True), seen.sum(-1))


def visible(queries: Array, keys: Array, ends: Array) -> Array:
    """[..., queries, keys], from their indices in the row and the keys' ends."""
    return (keys <= queries[:, None]) & (queries[:, None] < ends[..., None, :])
