"""The local LanguageModel: batched generation for many long prompts with short outputs."""

import functools
import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from pydantic import Field

from sumrank_jax.core.progress import progress
from sumrank_jax.core.settings import Settings
from sumrank_jax.generation import steps
from sumrank_jax.generation.base import Ability, Completion, Request, Scoring, check_fits
from sumrank_jax.generation.pool import pool_shape, pool_shards
from sumrank_jax.generation.scheduler import Group, Output, decode
from sumrank_jax.generation.slots import Prefix, Slots, pages_needed, steps_at_once
from sumrank_jax.model.buckets import bucket
from sumrank_jax.model.forward import Past, Weights
from sumrank_jax.model.loading import Model
from sumrank_jax.model.packing import LENGTH_UNIT, Batch, Family, common_length, pack
from sumrank_jax.model.precision import storage_dtype
from sumrank_jax.model.runtime import on_cpu, overlapped, release_freed_memory
from sumrank_jax.model.sharding import shards
from sumrank_jax.model.tokenizer import Tokenizer
from sumrank_jax.model.weights import device_bytes

ABILITIES: frozenset[Ability] = frozenset(["sample", "constrain", "score"])
ACCELERATOR_SEQUENCES = 256  # for each batch shard
ACCELERATOR_PASS = 16384  # tokens, for each batch shard
CPU_PASS = 2048  # tokens
_LARGE_POOL_BYTES = 2**27  # for a CPU
_SMALL_POOL_BYTES = 2**29  # for an accelerator
PAGE_UNIT = 16  # each shard's page count is a multiple of this
MAX_SAMPLES = 16  # the most requests with the same prompt that share a slot

_log = logging.getLogger(__name__)


class EngineSettings(Settings):
    """The engine's resource limits. One that is left out gets a default for the device."""

    cache_gib: float | None = Field(None, gt=0)  # for keys and values, over all devices
    max_sequences: int | None = Field(None, gt=0)  # decoded together
    prefill_tokens: int | None = Field(None, gt=0)  # in one pass
    speculate: bool = True  # verify a draft of several tokens in each step, while drafts are accepted

    def sequences(self, cpu: bool, shards: int) -> int:
        """How many sequences are decoded together, rounded up to a multiple of the mesh's batch shards."""
        return -(-(self.max_sequences or (32 if cpu else ACCELERATOR_SEQUENCES * shards)) // shards) * shards

    def pass_tokens(self, cpu: bool, shards: int) -> int:
        return self.prefill_tokens or (CPU_PASS if cpu else ACCELERATOR_PASS * shards)


@dataclass(frozen=True)
class Engine:
    model: Model
    settings: EngineSettings = EngineSettings()  # noqa: RUF009 (frozen)
    abilities: frozenset[Ability] = ABILITIES

    @property
    def tokenizer(self) -> Tokenizer:
        return self.model.tokenizer

    @property
    def context_length(self) -> int:
        return self.model.weights.decoder.config.context_length

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.model.metadata

    @property
    def max_sequences(self) -> int:
        return self.settings.sequences(on_cpu(), self._shards)

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        for request in requests:
            check_fits(self, request.prompt, max(request.max_tokens, len(request.probe)))
        outputs = [Output(request) for request in requests]
        if groups := _group(outputs):
            samples, needs = len(groups[0]), sorted(pages_needed([each.request for each in group]) for group in groups)
            count = min(bucket(len(groups), max(1, 4 // samples), steps=4), max(1, self.max_sequences // samples))
            slots = self.slots(count, samples, pages=sum(needs[-count:]), at_least=needs[-1])
            with progress("generating", len(requests), "text") as bar:
                arrivals, stop_ids = self._arrivals(groups), self.tokenizer.stop_ids
                for ended in decode(arrivals, slots, stop_ids, steps_at_once(), self.settings.speculate):
                    bar.update(ended)
        return [Completion(tuple(each.tokens), tuple(each.logprobs), each.probe_probability) for each in outputs]

    def score(self, scorings: Sequence[Scoring]) -> list[list[float]]:
        for scoring in scorings:
            check_fits(self, scoring.prompt, max(map(len, scoring.continuations), default=0))
        scores: list[list[float]] = [[] for _ in scorings]
        with progress("scoring", len(scorings), "text") as bar:
            for index, _, logprobs in self.prefill([Family(s.prompt, s.continuations) for s in scorings], keep=False):
                scores[index] = logprobs
                bar.update()
        return scores

    def slots(self, count: int, samples: int, pages: int, at_least: int) -> Slots:
        """Slots for `count` prompts, with `pages` pages if the budget allows, and `at_least` pages on each shard."""
        weights, split, dtype = self._weights, self._shards, storage_dtype(self.model.precision)
        count = -(-count // split)
        page_bytes = 2 * math.prod(pool_shape(weights.decoder.config, 1)) * dtype.itemsize
        budget = int(self._cache_bytes // page_bytes) // split // PAGE_UNIT * PAGE_UNIT
        # Prompts don't divide evenly among shards, so each gets its share plus room for the longest prompt.
        share = pages if split == 1 else min(-(-pages // split) + at_least, count * at_least)
        wanted = bucket(max(share, at_least), PAGE_UNIT, steps=8)
        # A tighter fit wouldn't repay compiling another shape.
        if not on_cpu() and wanted * page_bytes < _SMALL_POOL_BYTES:
            wanted = bucket(wanted, 4 * PAGE_UNIT, steps=1)
        pages = min(max(budget, bucket(at_least, PAGE_UNIT, steps=1)), wanted)
        if on_cpu() and pages * page_bytes > _LARGE_POOL_BYTES:
            release_freed_memory()
        return Slots(weights, self.model.mesh, dtype, count * split, samples, pages * split)

    def prefill(
        self, families: Sequence[Family], keep: bool = True, split: bool = True
    ) -> Iterator[tuple[int, Any, list[float]]]:
        """Yield each family's index, Prefix (if `keep`) and continuations' log-probabilities, as its pass ends.

        Without `split`, each prompt stays in one row: there is more padding, and there are fewer shapes to compile.
        """
        weights, mesh, dtype = self._weights, self.model.mesh, storage_dtype(self.model.precision)
        tokens = self.settings.pass_tokens(on_cpu(), self._shards)
        past, shared = self._shared_start(families, tokens)
        room = 0 if past is None else past.keys.shape[1]
        rest = [family._replace(prompt=family.prompt[shared:]) for family in families]

        def run(batch: Batch) -> tuple[Batch, Any, Any]:
            with jax.set_mesh(mesh):
                cache, logprobs = steps.prefill(weights, batch.rows, past, dtype if keep else None)
            return batch, cache, logprobs

        for batch, cache, logprobs in overlapped(run, pack(rest, tokens, self._shards, shared, split), mesh.size):
            logprobs = np.asarray(logprobs, np.float64) if logprobs.size else np.zeros(logprobs.shape)
            for index, row, path, spans in batch.places:
                # In the cache, each row begins with its own copy of the shared prefix.
                rows, columns = np.divmod(path, length := batch.rows.tokens.shape[1])
                path = np.concatenate(
                    [rows[0] * (room + length) + np.arange(shared), rows * (room + length) + room + columns]
                )
                yield index, cache and Prefix(cache, path), [float(logprobs[row, span].sum()) for span in spans]
            del cache

    def _shared_start(self, families: Sequence[Family], tokens: int) -> tuple[Past | None, int]:
        """Prefill the prefix that all prompts share, and return its keys and values with its length.

        Packing already shares it within a row, so this helps only when there are several rows.
        """
        prompts = [tuple(family.prompt) for family in families]
        if len(prompts) < 2 or (on_cpu() and sum(map(len, prompts)) <= tokens):
            return None, 0
        shared = common_length(min(prompts)[:-1], max(prompts)[:-1])
        shared = min(shared, min(map(len, prompts)) - 1)
        # A short prefix costs more than it saves: padding on a CPU, and a non-causal mask on a GPU.
        if shared < (LENGTH_UNIT // 2 if on_cpu() else max(LENGTH_UNIT // 8, min(map(len, prompts)) // 12)):
            return None, 0
        [batch] = pack([Family(prompts[0][:shared])], tokens, self._shards, split=False)
        with jax.set_mesh(self.model.mesh):
            (keys, values), _ = steps.prefill(self._weights, batch.rows, None, storage_dtype(self.model.precision))
            return Past(keys[:, 0], values[:, 0], np.int32(shared)), shared  # type: ignore[arg-type]

    def _arrivals(self, groups: Sequence[Group]) -> Iterator[tuple[Group, Prefix]]:
        probing = [[output.request for output in group if output.request.probe] for group in groups]
        families = [
            Family(group[0].request.prompt, [r.probe for r in requests], [r.probe_allowed for r in requests])
            for group, requests in zip(groups, probing, strict=True)
        ]
        for index, prefix, logprobs in self.prefill(families):
            for output, logprob in zip([each for each in groups[index] if each.request.probe], logprobs, strict=True):
                output.probe_probability = math.exp(logprob)
                output.done = output.done or output.probe_probability > output.request.skip_above
                if output.probe_probability < output.request.avoid_below:
                    output.banned = output.request.probe[0]
            yield groups[index], prefix
            del prefix

    @property
    def _shards(self) -> int:
        return shards("batch", self.model.mesh)

    @functools.cached_property
    def _weights(self) -> Weights:
        """Gathered over `fsdp` once, since each step would otherwise gather them all."""
        weights, mesh = self.model.weights, self.model.mesh
        if mesh.shape["fsdp"] == 1:
            return weights
        narrowest = min(weights.decoder.dtype.itemsize, weights.decoder.embedding.dtype.itemsize)
        whole = device_bytes(weights) * mesh.shape["fsdp"] * narrowest / weights.decoder.embedding.dtype.itemsize
        if whole > (_device_limit() or math.inf) / 2:
            _log.warning("decoding will be slow: the weights take over half a device, so split them with `mesh.tensor`")
            return weights
        with jax.set_mesh(mesh):
            return steps.gather_weights(weights)

    @functools.cached_property
    def _cache_bytes(self) -> float:
        if self.settings.cache_gib or not (limit := _device_limit()):
            return (self.settings.cache_gib or 1) * 2**30
        each = min(limit / 5, (limit - device_bytes(self._weights)) / 2)
        return each * pool_shards(self._weights.decoder.config, self.model.mesh)


def _device_limit() -> int | None:
    """An accelerator's memory in bytes."""
    return None if on_cpu() else (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def _group(outputs: Sequence[Output]) -> list[Group]:
    """Split the outputs into groups of equal size, whose outputs all have the same prompt."""
    by_prompt = defaultdict(list)
    for output in outputs:
        by_prompt[tuple(output.request.prompt)].append(output)
    common = math.gcd(*map(len, by_prompt.values()))
    samples = max(size for size in range(1, MAX_SAMPLES + 1) if common % size == 0)
    return [group for same in by_prompt.values() for group in itertools.batched(same, samples)]
