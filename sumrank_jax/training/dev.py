"""Evaluate the model in training on held-out queries, through the pipeline that it will be part of."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from pydantic import Field

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.evidence import is_verbatim
from sumrank_jax.data.metrics import evaluate
from sumrank_jax.data.records import Document
from sumrank_jax.generation.engine import Engine
from sumrank_jax.pipeline import PipelineSettings, Ranking, ShortlistSettings, SumRank
from sumrank_jax.rank.base import Ranker
from sumrank_jax.rank.pointwise import PointwiseRanker
from sumrank_jax.rank.reader import ReaderSettings, SentenceReader
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.summarize.base import Pair, Summarizer, Summary
from sumrank_jax.summarize.extractive import WholeDocument
from sumrank_jax.summarize.llm import LLMSummarizer, LLMSummarizerSettings
from sumrank_jax.training.judge import Judge, Patience
from sumrank_jax.training.loop import DevScore, Report, means
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.queries import Queries, Query, Source
from sumrank_jax.training.reader import ReaderLearner
from sumrank_jax.training.trainer import Trainer

type _Lists = Sequence[tuple[Query, list[Document]]]

_SAMPLES = 8


class DevSettings(Settings):
    data: tuple[Source, ...] = Field(min_length=1)
    pipeline: PipelineSettings | None = None  # by default the recipe's own, or else just the reward's ranker
    # The score is the mean over these rankers. A second one guards against a policy that overfits the reward's ranker.
    rankers: tuple[RankerSettings, ...] = ()  # by default, the pipeline's
    skip_refusals: bool | None = None  # by default, as the pipeline does

    def for_policy(self, policy: PolicySettings, reward_ranker: Any) -> Self:
        """These settings with the policy as the pipeline's summarizer. Unchanged if there is no ranker to use."""
        ranker = self.rankers[0] if self.rankers else self.pipeline.ranker if self.pipeline else reward_ranker
        if ranker is None:
            return self
        depth = max(source.depth for source in self.data)
        shortlist = ShortlistSettings(ranker=policy.shortlist, depth=depth) if policy.shortlist else None
        pipeline = self.pipeline or PipelineSettings(summarizer=WholeDocument(), ranker=ranker, shortlist=shortlist)
        given = pipeline.summarizer
        options = given.model_dump(exclude_unset=True) if isinstance(given, LLMSummarizerSettings) else {}
        summarizer = LLMSummarizerSettings(**options | dict(policy.reading()) | {"model": {"name": policy.name}})
        skips = pipeline.skip_refusals if self.skip_refusals is None else self.skip_refusals
        changes = {"summarizer": summarizer, "ranker": ranker, "fallback": None, "skip_refusals": skips}
        return self.model_copy(update={"pipeline": pipeline.model_copy(update=changes), "skip_refusals": None})


@dataclass(frozen=True)
class Dev:
    queries: Queries
    settings: DevSettings
    patience: Patience

    def of_summarizer(self, policy: PolicySettings) -> DevScore[Trainer]:
        settings = self.settings.pipeline
        assert settings and isinstance(settings.summarizer, LLMSummarizerSettings)
        options = settings.summarizer
        first = settings.model_copy(update={"summarizer": WholeDocument()}).build()
        rankers = [first.ranker, *(ranker.build() for ranker in self.settings.rankers[1:])]
        pipelines = [replace(first, ranker=Judge(ranker, self.patience)) for ranker in rankers]

        def score(trainer: Trainer) -> Report:
            summarizer = _Once(LLMSummarizer(Engine(trainer.snapshot(), policy), options))
            rankings = [_rank(replace(pipeline, summarizer=summarizer), self._lists) for pipeline in pipelines]
            return self._report(rankings)

        own = options.model_dump(exclude={"model", *dict(policy.reading())}, exclude_defaults=True)
        made_by = fingerprint(self.queries.fingerprint, [pipeline.fingerprint for pipeline in pipelines], own)
        return DevScore(score, made_by, f"{self._prefix}ndcg")

    def of_ranker(self, summarizer: Summarizer, ranker: Callable[[Trainer], Ranker]) -> DevScore[Trainer]:
        """Lists are shuffled, so that a ranker gains nothing by copying the first stage's order."""
        skips = self.settings.skip_refusals is not False

        def score(trainer: Trainer) -> Report:
            shuffled = [(query, random.Random(query.id).sample(found, len(found))) for query, found in self._lists]
            rankings = _rank(SumRank(summarizer, ranker(trainer), skip_refusals=skips), shuffled)
            return Report({f"{self._prefix}ndcg": self._ndcg(rankings)})

        return DevScore(score, fingerprint(self.queries.fingerprint, skips), f"{self._prefix}ndcg")

    def of_reader(self, settings: ReaderSettings) -> DevScore[ReaderLearner]:
        """The reader both ranks and summarizes, so its score is the mean of nDCG and the share of evidence held."""

        def score(learner: ReaderLearner) -> Report:
            ranker = PointwiseRanker(SentenceReader(settings, learner.snapshot()), settings)
            metrics, samples = self._report([_rank(SumRank(WholeDocument(), ranker), self._lists)])
            both = [metrics[name] for key in ("ndcg", "holds_evidence") if (name := self._prefix + key) in metrics]
            return Report(metrics | means(**{f"{self._prefix}score": both}), samples)

        own = settings.model_dump(exclude={"model"}, exclude_defaults=True)
        return DevScore(score, fingerprint(self.queries.fingerprint, own), f"{self._prefix}score")

    def _report(self, rankings: Sequence[Sequence[Ranking]]) -> Report:
        """`rankings[r][q]` is ranker r's ranking for query q."""
        scores = [self._ndcg(each) for each in rankings]
        hits = [
            (query, documents[hit.index], hit)
            for (query, documents), ranking in zip(self._lists, rankings[0], strict=True)
            for hit in ranking
        ]
        positives = [(query, hit) for query, _, hit in hits if query.grade(hit.id) >= 1]
        held = [self.queries.holds_evidence(query.text, hit.summary) for query, hit in positives]
        metrics = means(
            ndcg=scores,
            **{f"ndcg_{number}": [score] for number, score in enumerate(scores, 1) if len(scores) > 1},
            refused_positives=[hit.refused for _, hit in positives],
            refused_negatives=[hit.refused for query, _, hit in hits if query.grade(hit.id) < 1],
            verbatim=[is_verbatim(hit.summary, document.content) for _, document, hit in hits if not hit.refused],
            holds_evidence=[each for each in held if each is not None],
            summary_words=[len(hit.summary.split()) for _, hit in positives if not hit.refused],
        )
        samples = [{"query": query.text, "positive": True, "summary": hit.summary} for query, hit in positives]
        return Report({self._prefix + name: value for name, value in metrics.items()}, samples[:_SAMPLES])

    def _ndcg(self, rankings: Sequence[Ranking]) -> float:
        qrels = {str(i): query.collection.qrels[query.id] for i, (query, _) in enumerate(self._lists)}
        run = {str(i): [hit.id for hit in ranking] for i, ranking in enumerate(rankings)}
        return evaluate(qrels, run, ["nDCG@10"]).means["nDCG@10"]

    @property
    def _prefix(self) -> str:
        return "dev_model_labelled_" if self.queries.model_labelled else "dev_"

    @cached_property
    def _lists(self) -> _Lists:
        return [(query, query.documents(query.candidates)) for query in self.queries.draw(None, "dev")]


def _rank(pipeline: SumRank, lists: _Lists) -> list[Ranking]:
    return pipeline.rank_many((query.text, documents) for query, documents in lists)


class _Once:
    """Summarizes once and repeats the result, since every dev ranker asks for the same batch of pairs."""

    def __init__(self, summarizer: Summarizer) -> None:
        self._summarizer, self.fingerprint = summarizer, summarizer.fingerprint
        self._summaries: list[Summary] | None = None

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        self._summaries = self._summaries or self._summarizer.summarize(pairs)
        return self._summaries
