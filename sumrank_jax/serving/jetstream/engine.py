"""JetStream's Engine interface, over our engine's prefill, insert and step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from sumrank_jax.generation.base import Request
from sumrank_jax.generation.engine import Engine
from sumrank_jax.generation.scheduler import Output
from sumrank_jax.generation.slots import Prefix, Slots, pages_needed, steps_at_once
from sumrank_jax.model.buckets import ladder
from sumrank_jax.model.forward import Weights
from sumrank_jax.model.packing import LENGTH_UNIT, Family
from sumrank_jax.model.runtime import on_cpu
from sumrank_jax.model.sharding import shards
from sumrank_jax.serving.jetstream.elastic import ElasticSlots
from sumrank_jax.serving.jetstream.workarounds import NO_STOP_TOKENS, StepTokens, engine_api

USUAL_LENGTH = 4096  # the pool can hold this many tokens for each slot, if its budget allows
CPU_WARM_TOKENS = 1024  # on a CPU, running a longer prompt takes more time than compiling for it
CPU_PROMPTS_PER_SLOT = 4  # packed together: a larger batch pads less, and computes a shared prefix fewer times


class Prefilled(NamedTuple):
    request: Request
    prefix: Prefix


@dataclass
class DecodeState:
    slots: Slots
    outputs: dict[int, Output] = field(default_factory=dict)


class JetStreamEngine(engine_api.Engine):
    """Only one thread may call it, since programs that two threads launch on several devices can deadlock."""

    samples_per_slot = 1
    colocated_cpus = None

    def __init__(self, engine: Engine, context_length: int | None = None) -> None:
        self.engine = engine
        self.context_length = min(context_length or engine.context_length, engine.context_length)
        # One prompt for each row keeps an accelerator busy, and needs only the shapes that `warm_up` compiles.
        self.prompts_at_once = CPU_PROMPTS_PER_SLOT * engine.max_sequences if on_cpu() else shards("batch", self.mesh)

    @property
    def max_concurrent_decodes(self) -> int:
        return self.engine.max_sequences

    @property
    def max_prefill_length(self) -> int:
        return self.context_length - 1

    @property
    def mesh(self) -> jax.sharding.Mesh:
        return self.engine.model.mesh

    def load_params(self) -> Weights:
        return self.engine.model.weights

    def get_prefix_destination_sharding(self) -> None:
        """Prefill and decoding share their devices, so a prefix never moves."""

    def get_tokenizer(self) -> None:
        """Only token ids reach the engine."""

    def build_tokenizer(self, metadata: None) -> Any:
        return NO_STOP_TOKENS

    def init_decode_state(self) -> DecodeState:
        usual, longest = (
            pages_needed([Request([0], length)])
            for length in (min(USUAL_LENGTH, self.context_length), self.context_length)
        )
        count = self.max_concurrent_decodes
        slots = self.engine.slots(count, 1, pages=count * usual, at_least=longest)
        return DecodeState(ElasticSlots(slots) if on_cpu() and self.mesh.size == 1 else slots)

    def prefill(self, *, params: Any, existing_prefix: None = None, padded_tokens: Any, true_length: int) -> Prefilled:
        request = Request([int(token) for token in padded_tokens[:true_length]], self.context_length - true_length)
        return next(self.prefill_many([request]))[1]

    def prefill_many(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prefilled]]:
        """Each request's index and prefix. Prompts are packed into shared passes, which run lazily."""
        for index, prefix, _ in self.engine.prefill([Family(request.prompt) for request in requests], split=False):
            yield index, Prefilled(requests[index], prefix)
            del prefix

    def vacancy(self, prefix: Prefilled, decode_state: DecodeState) -> int | None:
        return decode_state.slots.vacancy(prefix.prefix, [prefix.request])

    def insert(self, prefix: Prefilled, decode_state: DecodeState, slot: int) -> DecodeState:
        decode_state.slots.insert(slot, prefix.prefix, [prefix.request])
        decode_state.outputs[slot] = Output(prefix.request)
        return decode_state

    def abandon(self, decode_state: DecodeState, slot: int) -> None:
        decode_state.outputs[slot].done = True

    def generate(self, params: Any, decode_state: DecodeState) -> tuple[DecodeState, StepTokens]:
        slots, outputs = decode_state.slots, decode_state.outputs
        before = {slot: len(output.tokens) for slot, output in outputs.items()}
        left = max(output.request.max_tokens - len(output.tokens) for output in outputs.values())
        for tokens, logprobs in zip(*slots.advance(min(steps_at_once(), left)), strict=True):
            for slot, output in outputs.items():
                output.append(int(tokens[slot, 0]), float(logprobs[slot, 0]), self.engine.tokenizer.stop_ids)
        new_tokens = StepTokens.of(
            {slot: (output.tokens[before[slot] :], output.done) for slot, output in outputs.items()}
        )
        for slot in new_tokens.finished:
            slots.release(slot)
            del outputs[slot]
        return decode_state, new_tokens

    def warm_up(self, tokens: int | None = None) -> None:
        """Compile for prompts of up to `tokens` tokens."""
        if tokens is None:
            tokens = CPU_WARM_TOKENS if on_cpu() else self.context_length
        state, params = self.init_decode_state(), self.load_params()
        state.slots.warm_up()
        for length in ladder(min(max(tokens, 1), self.max_prefill_length), LENGTH_UNIT):
            [(_, prefix)] = self.prefill_many([Request([0] * length, 1)])
            self.generate(params, self.insert(prefix, state, 0))
