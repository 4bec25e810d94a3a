"""Pointwise LLM rankers: the odds of "yes" against "no", and the likelihood of the query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import PositiveInt

from sumrank_jax.generation.base import Ability, LanguageModel, Scoring
from sumrank_jax.rank.options import Options, WithModel
from sumrank_jax.rank.pointwise import PointwiseOptions, PointwiseRanker, Scorer
from sumrank_jax.rank.template import Template, fit


class PassagePrompt(Template):
    required: ClassVar[tuple[str, ...]] = ("passage",)

    passage_tokens: PositiveInt = 512

    def scoring(self, model: LanguageModel, query: str, passage: str, continuations: list[list[int]]) -> Scoring:
        tokens, _ = fit(
            model.tokenizer,
            lambda texts: self.encode(model.tokenizer, query=query, passage=texts[0]),
            [passage],
            self.passage_tokens,
            model.context_length - max(map(len, continuations)),
        )
        return Scoring(tokens, continuations)


class YesNoPrompt(PassagePrompt):
    required: ClassVar = ("query", "passage")

    template: str = "Query: {query}\n\nPassage: {passage}\n\nDoes the passage answer the query? Reply with Yes or No."
    answers: tuple[str, str] = ("Yes", "No")


class YesNoOptions(PointwiseOptions, Options):
    prompt: YesNoPrompt = YesNoPrompt()

    def needs(self) -> dict[Ability, str]:
        return {"score": "the yes-no ranker"}


class YesNoSettings(YesNoOptions, WithModel):
    kind: Literal["yes-no"] = "yes-no"

    def build(self) -> PointwiseRanker:
        return PointwiseRanker(YesNo(self.model.build(), self), self)


@dataclass(frozen=True)
class YesNo(Scorer):
    model: LanguageModel
    options: YesNoOptions
    gives_log_odds = True

    @property
    def fingerprint(self) -> str:
        return self.options.fingerprint(self.model, "yes-no")

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        prompt = self.options.prompt
        answers = self.model.tokenizer.encode_batch(prompt.answers)
        return [
            yes - no for yes, no in self.model.score([prompt.scoring(self.model, *pair, answers) for pair in pairs])
        ]


class QuestionPrompt(PassagePrompt):
    template: str = "Write a question that this passage answers.\n\n{passage}"


class QueryLikelihoodOptions(PointwiseOptions, Options):
    prompt: QuestionPrompt = QuestionPrompt()

    def needs(self) -> dict[Ability, str]:
        return {"score": "the query-likelihood ranker"}


class QueryLikelihoodSettings(QueryLikelihoodOptions, WithModel):
    kind: Literal["query-likelihood"] = "query-likelihood"

    def build(self) -> PointwiseRanker:
        return PointwiseRanker(QueryLikelihood(self.model.build(), self), self)


@dataclass(frozen=True)
class QueryLikelihood(Scorer):
    """The mean log-probability of the query's tokens, as the model's reply."""

    model: LanguageModel
    options: QueryLikelihoodOptions
    gives_log_odds = False

    @property
    def fingerprint(self) -> str:
        return self.options.fingerprint(self.model, "query-likelihood")

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        replies = self.model.tokenizer.encode_batch([query for query, _ in pairs])
        prompt = self.options.prompt
        scorings = [prompt.scoring(self.model, *pair, [reply]) for pair, reply in zip(pairs, replies, strict=True)]
        return [total / len(reply) for [total], reply in zip(self.model.score(scorings), replies, strict=True)]
