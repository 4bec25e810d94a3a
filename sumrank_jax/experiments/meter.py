"""The time and tokens that a summarizer or a ranker takes."""

import functools
import os
import platform
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import jax

from sumrank_jax.core.settings import Settings, rewrite
from sumrank_jax.experiments.outcome import Usage
from sumrank_jax.generation import usage as billed
from sumrank_jax.generation.base import Completion, LanguageModel, Request, Scoring
from sumrank_jax.generation.local import LocalSettings
from sumrank_jax.generation.remote_settings import ChatSettings, JetStreamSettings, OpenAISettings
from sumrank_jax.model.runtime import programs_compiled


class Meter:
    """Builds a part so that its language models count their tokens."""

    def __init__(self, settings: Settings) -> None:
        self._tokens, self._warm = Counter[str](), False
        self.part = rewrite(settings, self._counted).build()

    def measure[T](self, call: Callable[[], T]) -> tuple[T, Usage]:
        """Time `call`. A first call, or one that compiles, is repeated, so that latency is that of a warm process."""
        compiled = programs_compiled()
        result, usage = self._once(call)
        if not self._warm or programs_compiled() > compiled:
            result, usage = self._once(call)
        self._warm = True
        return result, usage

    def _once[T](self, call: Callable[[], T]) -> tuple[T, Usage]:
        self._tokens.clear()
        start = perf_counter()
        result = call()
        return result, Usage(perf_counter() - start, self._tokens["in"], self._tokens["out"])

    def _counted(self, part: Settings) -> Any:
        if isinstance(part, LocalSettings | JetStreamSettings | OpenAISettings):
            return SimpleNamespace(build=lambda: _CountingModel(part.build(), self._tokens))
        if isinstance(part, ChatSettings):
            return SimpleNamespace(build=lambda: _BilledModel(part.build(), self._tokens))
        return part


@dataclass(frozen=True)
class _CountingModel:
    model: LanguageModel
    tokens: Counter[str]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        completions = self.model.generate(requests)
        self.tokens["in"] += sum(len(request.prompt) for request in requests)
        self.tokens["out"] += sum(len(completion.tokens) for completion in completions)
        return completions

    def score(self, scorings: Sequence[Scoring]) -> list[list[float]]:
        self.tokens["in"] += sum(len(each.prompt) + sum(map(len, each.continuations)) for each in scorings)
        return self.model.score(scorings)


class _BilledModel(_CountingModel):
    """Uses the token counts that the server reports, since a hosted chat model's tokenizer isn't available."""

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        before = sum(billed.totals().values(), billed.Usage())
        completions = self.model.generate(requests)
        after = sum(billed.totals().values(), billed.Usage())
        self.tokens["in"] += after.prompt_tokens - before.prompt_tokens
        self.tokens["out"] += after.completion_tokens - before.completion_tokens
        return completions


@functools.cache
def hardware() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    host, devices = f"{cores} {platform.machine()} CPU cores", jax.local_devices()
    return host if devices[0].platform == "cpu" else f"{len(devices)} x {devices[0].device_kind}, {host}"
