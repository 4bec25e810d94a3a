"""The pairwise LLM ranker: which of two passages is better, asked both ways round to cancel position bias."""

import itertools
from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import PositiveInt

from sumrank_jax.generation.base import Ability, LanguageModel, Scoring
from sumrank_jax.rank import windows
from sumrank_jax.rank.base import Order, Passages
from sumrank_jax.rank.options import Options, WithModel
from sumrank_jax.rank.template import Template, fit

TEMPLATE = """\
Query: {query}

Passage A: {first}

Passage B: {second}

Which passage answers the query better? Reply with A or B alone."""


class PairwisePromptSettings(Template):
    required: ClassVar = ("query", "first", "second")

    template: str = TEMPLATE
    passage_tokens: PositiveInt = 300


class PairwiseOptions(Options):
    strategy: Literal["quicksort", "all-pairs"] = "quicksort"
    top: PositiveInt = 10  # how many top ranks quicksort sorts fully
    prompt: PairwisePromptSettings = PairwisePromptSettings()

    def needs(self) -> dict[Ability, str]:
        return {"score": "the pairwise ranker"}


class PairwiseSettings(PairwiseOptions, WithModel):
    kind: Literal["pairwise"] = "pairwise"

    def build(self) -> "PairwiseRanker":
        return PairwiseRanker(self.model.build(), self)


class PairwiseRanker:
    _PAIRS_AT_ONCE = 1024  # bounds the prompts in memory, which all-pairs would make quadratic

    def __init__(self, model: LanguageModel, options: PairwiseOptions | None = None) -> None:
        self.model, self.options = model, options or PairwiseOptions()
        self.options.check(model.abilities)
        self._answers = model.tokenizer.encode_batch(["A", "B"])

    @property
    def fingerprint(self) -> str:
        return self.options.fingerprint(self.model, "pairwise")

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        def judge(batch: list[tuple[int, windows.Window]]) -> list[windows.Window]:
            margins: list[float] = []
            for part in itertools.batched(batch, self._PAIRS_AT_ONCE):
                scorings = [self._ask(lists[owner], shown) for owner, pair in part for shown in (pair, pair[::-1])]
                margins += [first - second for first, second in self.model.score(scorings)]
            return [pair if margins[2 * i] >= margins[2 * i + 1] else pair[::-1] for i, (_, pair) in enumerate(batch)]

        plans = [self._plan(list(range(len(passages)))) for _, passages in lists]
        return [Order(tuple(order)) for order in windows.run_plans(plans, judge)]

    def _plan(self, candidates: list[int]) -> windows.Plan:
        if self.options.strategy == "all-pairs":
            return windows.all_pairs(candidates)
        return windows.quicksort(candidates, self.options.top)

    def _ask(self, listed: Passages, pair: windows.Window) -> Scoring:
        (query, passages), tokenizer, prompt = listed, self.model.tokenizer, self.options.prompt
        tokens, _ = fit(
            tokenizer,
            lambda texts: prompt.encode(tokenizer, query=query, first=texts[0], second=texts[1]),
            [passages[index] for index in pair],
            prompt.passage_tokens,
            self.model.context_length - max(map(len, self._answers)),
        )
        return Scoring(tokens, self._answers)
