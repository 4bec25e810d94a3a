"""Decoding slots for a server on one CPU, whose pool of cache pages follows the load."""

import functools
from collections import deque
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from sumrank_jax.generation.base import Request, Tokens
from sumrank_jax.generation.pool import POOL_AXES, Cache
from sumrank_jax.generation.slots import Allowed, Prefix, Slots, pages_needed
from sumrank_jax.model.buckets import ladder
from sumrank_jax.model.sharding import constrain

SMALLEST_POOL = 64  # pages
SHRINK_AFTER = 32  # steps that a smaller pool would have served; otherwise it would shrink between waves of prompts


class ElasticSlots(Slots):
    """On one CPU a step's time grows with the pool's size, and a server can't know in advance how much it will need.

    So the pool starts small, doubles when a prompt needs more pages, and shrinks when the load falls.
    """

    def __init__(self, largest: Slots) -> None:
        """Takes over `largest`, which must be empty and on one device. Its size is the limit."""
        vars(self).update(vars(largest))
        self._capacities = ladder(self.pages, SMALLEST_POOL, steps=1)
        self._recent_use = deque[int](maxlen=SHRINK_AFTER)
        self._resize(0)

    @property
    def pages(self) -> int:
        return self._owners.size

    def vacancy(self, prefix: Prefix, requests: Sequence[Request]) -> int | None:
        free_slots = np.setdiff1d(np.arange(len(self._tokens)), self._owners)
        return int(free_slots[0]) if len(free_slots) and self._pages_with(requests) <= self._capacities[-1] else None

    def insert(self, slot: int, prefix: Prefix, requests: Sequence[Request], banned: Tokens = (-1,)) -> None:
        self._resize(max(self.pages, self._pages_with(requests)))
        super().insert(slot, prefix, requests, banned)

    def advance(self, count: int = 1, allowed: Allowed | None = None) -> tuple[np.ndarray, np.ndarray]:
        self._recent_use.append(int(np.flatnonzero(self._owners >= 0).max(initial=-1)) + 1)
        self._resize(max(self._recent_use))
        return super().advance(count, allowed)

    def _pages_with(self, requests: Sequence[Request]) -> int:
        return int((self._owners >= 0).sum()) + pages_needed(requests)

    def _resize(self, at_least: int) -> None:
        """Pages are added or dropped at the end, so those in use keep their numbers."""
        if (pages := next(size for size in self._capacities if size >= at_least)) == self.pages:
            return
        with jax.set_mesh(self.mesh):
            for index, cache in enumerate(self._pool):  # one layer at a time, so that the pool is never held twice
                self._pool[index] = _with_pages(cache, pages)
        added = (0, 0), (0, max(pages - self.pages, 0))
        self._owners = np.pad(self._owners[:, :pages], added, constant_values=-1)
        self._offsets, self._sizes = np.pad(self._offsets[:, :pages], added), [pages]


@functools.partial(jax.jit, static_argnames="pages")
def _with_pages(cache: Cache, pages: int) -> Cache:
    added = (0, 0), (0, max(pages - cache[0].shape[1], 0)), (0, 0), (0, 0), (0, 0)
    return jax.tree.map(lambda array: constrain(jnp.pad(array[:, :pages], added), *POOL_AXES), cache)
