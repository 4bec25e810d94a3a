"""The host's side of decoding: which prompt holds which slot and pages."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from sumrank_jax.generation import pool, steps
from sumrank_jax.generation.base import Request, Tokens
from sumrank_jax.generation.sampling import Choice
from sumrank_jax.model.buckets import bucket, ladder
from sumrank_jax.model.forward import Weights
from sumrank_jax.model.packing import dense_ids
from sumrank_jax.model.paged_attention import PAGE
from sumrank_jax.model.runtime import on_cpu
from sumrank_jax.model.sharding import shards
from sumrank_jax.model.weights import device_bytes

_PAGES_AT_ONCE = 16

type Allowed = Mapping[tuple[int, int, int], Tokens]  # the allowed next tokens, by (slot, position in the run, sample)


class Prefix(NamedTuple):
    """A prompt after prefill. `cache` belongs to its whole prefill pass, and no later call modifies it."""

    cache: pool.Cache  # [layers, rows, tokens, kv width]
    path: np.ndarray  # the flat index of each of the prompt's tokens in those rows


def pages_needed(requests: Sequence[Request]) -> int:
    """The pages for requests that share a prompt, and therefore a slot."""
    longest = max(request.max_tokens for request in requests)
    return -(-(len(requests[0].prompt) - 1 + longest * len(requests)) // PAGE)


def steps_at_once() -> int:
    """Steps per sync with the host. An accelerator idles at each sync; a CPU would only decode past a stop token."""
    return 1 if on_cpu() else 8


def table_sizes(pages: int, page_bytes: int, weight_bytes: int) -> list[int]:
    """The page-table sizes that a step can be compiled for, given a shard's number of `pages`.

    Sizes double, starting where the pages take an eighth of the bytes of the weights, which every step reads anyway.
    Past half the pool, reading all of it in place is cheaper than gathering the live pages.
    """
    least = bucket(weight_bytes // 8 // page_bytes, 8, steps=1)
    return [size for size in ladder(pages, least, steps=1) if 2 * size <= pages] + [pages]


class Slots:
    """Sequences that are being decoded. Each slot has `samples` requests with one prompt.

    `slots` and `pages` are divided evenly among the mesh's batch shards, and a slot uses only its own shard's pages.
    """

    def __init__(self, weights: Weights, mesh: Mesh, dtype: DTypeLike, slots: int, samples: int, pages: int) -> None:
        self.mesh, self._shards, self._config = mesh, shards("batch", mesh), weights.decoder.config
        one_cpu = on_cpu() and mesh.size == 1
        # On a CPU an empty slot costs as much as a full one, so a step runs only up to the last slot in use, bucketed.
        self.widths = ladder(slots, 4, steps=1) if one_cpu else [slots]
        # A step multiplies few rows, so on a CPU upcasting the weights would cost more than slow bfloat16 does.
        self._decoder = weights.decoder.multiplying_in(np.dtype(dtype)) if on_cpu() else weights.decoder
        with jax.set_mesh(mesh):
            self._stacks = steps.stacks(Weights(self._decoder, weights.adapter))
            shape = pool.pool_shape(self._config, pages, len(self._stacks))
            self._pool = [pool.empty_cache(shape, dtype) for _ in self._stacks]
        own = pages // self._shards
        self._sizes = [own] if one_cpu else table_sizes(own, device_bytes(self._pool) // own, device_bytes(weights))
        self._owners, self._offsets = (
            np.full((self._shards, own), -1, np.int32),
            np.zeros((self._shards, own), np.int32),
        )
        self._prefilled, self._written = np.zeros(slots, np.int32), np.zeros(slots, np.int32)
        self._tokens = np.zeros((slots, samples), np.int32)
        temperatures, seeds = np.zeros((slots, samples), np.float32), np.zeros((slots, samples, 2), np.uint32)
        self._choice = Choice(temperatures, seeds, np.full((slots, samples), -1, np.int32))

    def vacancy(self, prefix: Prefix, requests: Sequence[Request]) -> int | None:
        """A free slot on a shard with enough free pages: the prefix's shard if possible, or else the emptiest."""
        free_slots = np.setdiff1d(np.arange(len(self._tokens)), self._owners)
        homes, free_pages = free_slots // self._shard_slots, (self._owners < 0).sum(1)
        room = free_pages[homes]
        if not (fits := room >= pages_needed(requests)).any():
            return None
        near = fits & (homes == self._shards_of(prefix, prefix.path[len(prefix.path) // 2]))
        return int(free_slots[(near if near.any() else room).argmax()])

    def insert(self, slot: int, prefix: Prefix, requests: Sequence[Request], banned: Tokens = (-1,)) -> None:
        """`banned` has, for each request, a token that it may not start with, or -1."""
        shard = slot // self._shard_slots
        pages = np.flatnonzero(self._owners[shard] < 0)[: pages_needed(requests)]
        self._owners[shard, pages], self._offsets[shard, pages] = slot, np.arange(len(pages)) * PAGE
        self._prefilled[slot], self._written[slot] = len(prefix.path) - 1, 0
        self._choice.banned[slot] = banned
        for sample, request in enumerate(requests):
            self._tokens[slot, sample] = request.prompt[-1]
            self._choice.temperatures[slot, sample] = request.temperature
            self._choice.seeds[slot, sample] = divmod(request.seed % 2**64, 2**32)

        with jax.set_mesh(self.mesh):
            for copies in self._copies(prefix, pages + shard * self._owners.shape[1], shard):
                self._pool = [pool.insert(cache, stack, prefix.cache, copies) for stack, cache in enumerate(self._pool)]

    def _copies(self, prefix: Prefix, pages: np.ndarray, shard: int) -> Iterator[pool.Copies]:
        """The copies that move a prefix into `pages`. Their shapes are the same for every prompt of a pass.

        A GPU syncs with the host at each iteration of a variable-length loop, so there pages are copied in groups of a
        fixed size.
        """
        count, grouped = -(-(len(prefix.path) - 1) // PAGE), not on_cpu() and self._shards == 1
        most = -(-min(math.prod(prefix.cache[0].shape[1:3]), self._config.context_length) // PAGE)
        entries = min(most, _PAGES_AT_ONCE) if grouped else most
        for first in range(0, count, entries):
            path, own = prefix.path[first * PAGE :][: entries * PAGE], pages[first:count][:entries]
            tokens = np.pad(path, (0, entries * PAGE - len(path)), "edge").reshape(entries, PAGE)
            targets = np.pad(own, (0, entries - len(own)), constant_values=-1)
            remote = (self._shards_of(prefix, tokens) != shard).any(1)
            yield pool.Copies(tokens, targets, remote, None if grouped else np.int32(count))

    def release(self, slot: int) -> None:
        self._owners[self._owners == slot] = -1
        self._choice.temperatures[slot] = 0

    def advance(self, count: int = 1, allowed: Allowed | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Tokens and log-probabilities [count, slots, samples] of `count` steps, run without waiting for the host.

        Slots past the last one in use may be left out.
        """
        tokens, logprobs = (each[:, :, 0] for each in self._steps(self._tokens[: self._width, None], count, allowed))
        self._keep(tokens[-1], count)
        return tokens, logprobs

    @property
    def draft_length(self) -> int:
        """The longest draft that `verify` takes per slot. A step's cost barely grows until it has some tens of rows."""
        few = self._width <= (8 if on_cpu() else 64 * self._shards)
        return 0 if self._tokens.shape[1] > 1 else 7 if few else 3

    def verify(self, drafts: Mapping[int, Tokens], allowed: Allowed) -> list[list[tuple[int, float]]]:
        """Verify drafts in one step. Returns each slot's accepted tokens and one more, with their log-probabilities."""
        fed = np.repeat(self._tokens[: self._width], 1 + self.draft_length, 1)
        real = np.zeros(fed.shape, bool)
        for slot, draft in drafts.items():
            fed[slot, 1 : 1 + len(draft)], real[slot, : 1 + len(draft)] = draft, True
        tokens, logprobs = (each[0, ..., 0] for each in self._steps(fed[..., None], 1, allowed))
        accepted = np.cumprod(real[:, 1:] & (fed[:, 1:] == tokens[:, :-1]), 1).sum(1)
        self._keep(np.take_along_axis(tokens, accepted[:, None], 1), accepted + 1)
        rows = zip(tokens.tolist(), logprobs.tolist(), accepted, strict=True)
        return [list(zip(*row, strict=True))[: count + 1] for *row, count in rows]

    def warm_up(self) -> None:
        """Compile `advance` for each number of slots and of pages. No slot may be in use."""
        for width in self.widths:
            for size in self._sizes:
                self._steps(self._tokens[:width, None], 1, None, size)

    @property
    def _shard_slots(self) -> int:
        return len(self._tokens) // self._shards

    @property
    def _width(self) -> int:
        return next(width for width in self.widths if width > self._owners.max())

    def _shards_of(self, prefix: Prefix, tokens: np.ndarray) -> np.ndarray:
        return tokens // (math.prod(prefix.cache[0].shape[1:3]) // self._shards)

    def _steps(self, fed: np.ndarray, count: int, allowed: Allowed | None, least: int = 0) -> Iterator[np.ndarray]:
        """Tokens and log-probabilities [count, *fed.shape], from steps that read `least` pages or more."""
        width, run, _ = fed.shape
        choice = jax.tree.map(lambda values: values[:width, None].repeat(run, 1), self._choice)
        choice, outputs = choice._replace(allowed=dense_ids(allowed or {}, fed.shape)), []
        listed = self._live_pages(count * run, least)
        with jax.set_mesh(self.mesh):
            tokens = jax.device_put(fed, jax.NamedSharding(self.mesh, jax.P()))
            for ahead in range(count):
                table = steps.PageTable(*listed, self._prefilled[:width], self._written[:width] + ahead)
                self._pool, tokens, logprobs = steps.step(
                    self._decoder, self._stacks, self._pool, tokens, table, choice
                )
                outputs.append((tokens, logprobs))
        return map(np.stack, zip(*jax.device_get(outputs), strict=True))

    def _live_pages(self, ahead: int, least: int) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
        """The pages, owners and offsets of a PageTable that covers each sequence and its next `ahead` tokens."""
        ends = self._prefilled + (self._written + ahead) * self._tokens.shape[1]
        live = (self._owners >= 0) & (self._offsets < ends[self._owners])
        owners = np.where(live, self._owners % self._shard_slots, -1)
        size = next(size for size in self._sizes if size >= max(least, int(live.sum(1).max())))
        if size == live.shape[1]:
            return None, owners.ravel(), self._offsets.ravel()
        pages = np.argsort(~live, stable=True)[:, :size]
        listed = np.arange(self._shards)[:, None], pages
        return pages.ravel(), owners[listed].ravel(), self._offsets[listed].ravel()

    def _keep(self, last: np.ndarray, counts: int | np.ndarray) -> None:
        self._tokens[: len(last)] = last
        self._written[: len(last)] += counts * np.isin(np.arange(len(last)), self._owners)
