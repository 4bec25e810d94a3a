"""The listwise LLM ranker."""

import functools
import random
from collections import Counter
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data.blocks import best_first
from sumrank_jax.data.questions import without_shouting
from sumrank_jax.generation.base import Ability, LanguageModel, Request, Scoring
from sumrank_jax.generation.settings import ModelSettings
from sumrank_jax.model.checkpoint import stage_or_whole
from sumrank_jax.rank import windows
from sumrank_jax.rank.base import Order, Passages
from sumrank_jax.rank.listwise_prompt import ListwisePrompt, ListwisePromptSettings
from sumrank_jax.rank.options import Options, WithModel, choose_prompt


class ListwiseOptions(Options):
    mode: Literal["free", "constrained", "first-token"] = "free"
    strategy: Literal["sliding", "top-down"] = "sliding"
    window: int = Field(default=20, ge=2)
    step: PositiveInt | None = None  # by default, half the window
    passes: PositiveInt = 1  # every pass after the first sees the list shuffled
    seed: int = 0
    prompt: ListwisePromptSettings | None = None  # by default, the model's training prompt if it has one

    @model_validator(mode="after")
    def _check_step(self) -> Self:
        if self.step is not None and self.step >= self.window:
            raise ValueError("step must be less than window, or no passage can leave its window")
        return self

    def needs(self) -> dict[Ability, str]:
        if self.mode == "free":
            return {}
        return {"constrain" if self.mode == "constrained" else "score": f"mode: {self.mode}"}


class ListwiseSettings(ListwiseOptions, WithModel):
    kind: Literal["listwise"] = "listwise"

    @field_validator("model")
    @classmethod
    def _own_stage(cls, model: ModelSettings) -> ModelSettings:
        if model.kind != "local":
            return model
        return model.model_copy(update={"name": stage_or_whole(model.name, "ranker")})

    def build(self) -> "ListwiseRanker":
        return ListwiseRanker(self.model.build(), self)


class ListwiseRanker:
    def __init__(self, model: LanguageModel, options: ListwiseOptions | None = None) -> None:
        self.model, self.options = model, options or ListwiseOptions()
        self.options.check(model.abilities)
        settings = choose_prompt(ListwisePromptSettings, model, self.options.prompt)
        self.prompt = ListwisePrompt(settings, model.tokenizer, model.context_length, self.options.window)

    @property
    def fingerprint(self) -> str:
        return self.options.fingerprint(self.model, "listwise", self.prompt.settings)

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        passes = self.options.passes
        verdicts = [Counter[str]() for _ in lists]

        def judge(batch: list[tuple[int, windows.Window]]) -> list[windows.Window]:
            owners = [plan // passes for plan, _ in batch]
            shown = [
                (lists[owner][0], [lists[owner][1][i] for i in window])
                for owner, (_, window) in zip(owners, batch, strict=True)
            ]
            ordered = []
            for owner, (_, window), (order, verdict) in zip(owners, batch, self._order(shown), strict=True):
                verdicts[owner][verdict] += 1
                ordered.append([window[position] for position in order])
            return ordered

        orders = windows.run_plans([self._plan(*listed, turn) for listed in lists for turn in range(passes)], judge)
        return [
            Order(
                tuple(windows.by_mean_rank(orders[position * passes : (position + 1) * passes])),
                answers=counts.total(),
                repaired=counts["repaired"] + counts["unusable"],
                unusable=counts["unusable"],
            )
            for position, counts in enumerate(verdicts)
        ]

    def _plan(self, query: str, passages: Sequence[str], turn: int) -> windows.Plan:
        options, candidates = self.options, list(range(len(passages)))
        if turn:
            random.Random(fingerprint(options.seed, turn, query)).shuffle(candidates)
        if options.strategy == "top-down":
            return windows.top_down(candidates, options.window)
        return windows.sliding(candidates, options.window, options.step or options.window // 2)

    def _order(self, shown: Sequence[Passages]) -> Sequence[tuple[list[int], str]]:
        prompt, mode = self.prompt, self.options.mode
        prompts = [
            (prompt.encode(without_shouting(query), list(map(without_shouting, passages))), len(passages))
            for query, passages in shown
        ]
        if mode == "first-token":
            scorings = [Scoring(tokens + prompt.opening, prompt.first_choices(count)) for tokens, count in prompts]
            return [(best_first(scores), "valid") for scores in self.model.score(scorings)]
        requests = [
            Request(
                tokens,
                prompt.answer_tokens(count),
                constraint=functools.partial(prompt.allowed, count) if mode == "constrained" else None,
            )
            for tokens, count in prompts
        ]
        return [
            prompt.parse(self.model.tokenizer.decode(completion.tokens), count)
            for completion, (_, count) in zip(self.model.generate(requests), prompts, strict=True)
        ]
