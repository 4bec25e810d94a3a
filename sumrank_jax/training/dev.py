"""Score the model in training on held-out queries, through the same pipeline as inference."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import Field

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.metrics import evaluate
from sumrank_jax.data.records import Document
from sumrank_jax.model.loading import Model
from sumrank_jax.pipeline import Ranking, SumRank
from sumrank_jax.rank.base import Ranker
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.summarize.base import Pair, Summarizer, Summary
from sumrank_jax.training.loop import Report
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.queries import Queries, Query, Source
from sumrank_jax.training.reward import support

_SAMPLES = 8


class DevSettings(Settings):
    data: tuple[Source, ...] = Field(min_length=1)
    # The score is the mean over these. With a second ranker, a policy that only pleases the reward's isn't chosen.
    rankers: tuple[RankerSettings, ...] = ()  # by default, the reward's
    skip_refusals: bool = True


@dataclass(frozen=True)
class Dev:
    queries: Queries
    rankers: Sequence[Ranker]
    skip_refusals: bool

    @cached_property
    def fingerprint(self) -> str:
        """A best checkpoint is the best only by one measure."""
        return fingerprint(
            self.queries.fingerprint, [ranker.fingerprint for ranker in self.rankers], self.skip_refusals
        )

    def of_summarizer(self, policy: PolicySettings, model: Model) -> Report:
        summarizer = _Once(policy.summarizer(model))
        rankings = [self._rank(summarizer, ranker, self._lists) for ranker in self.rankers]
        scores = [self._ndcg(each) for each in rankings]
        hits = [
            (query, documents[hit.index], hit, query.grade(hit.id) >= 1)
            for (query, documents), ranking in zip(self._lists, rankings[0], strict=True)
            for hit in ranking
        ]
        values: dict[str, Sequence[float]] = {
            "dev_ndcg": scores,
            **{f"dev_ndcg_{number}": [score] for number, score in enumerate(scores, 1) if len(scores) > 1},
            "dev_refused_positives": [hit.refused for *_, hit, positive in hits if positive],
            "dev_refused_negatives": [hit.refused for *_, hit, positive in hits if not positive],
            "dev_support": [support(hit.summary, document.content) for _, document, hit, _ in hits if not hit.refused],
        }
        samples = [{"query": q.text, "positive": True, "summary": hit.summary} for q, _, hit, good in hits if good]
        return Report({name: statistics.fmean(column) for name, column in values.items() if column}, samples[:_SAMPLES])

    def of_ranker(self, summarizer: Summarizer, ranker: Ranker) -> Report:
        """On shuffled lists, so that the first stage's order earns it nothing."""
        shuffled = [(query, random.Random(query.id).sample(found, len(found))) for query, found in self._lists]
        return Report({"dev_ndcg": self._ndcg(self._rank(summarizer, ranker, shuffled))})

    def _rank(self, summarizer: Summarizer, ranker: Ranker, lists: list[tuple[Query, list[Document]]]) -> list[Ranking]:
        pipeline = SumRank(summarizer, ranker, skip_refusals=self.skip_refusals)
        return pipeline.rank_many((query.text, documents) for query, documents in lists)

    def _ndcg(self, rankings: Sequence[Ranking]) -> float:
        qrels = {str(i): query.collection.qrels[query.id] for i, (query, _) in enumerate(self._lists)}
        run = {str(i): [hit.id for hit in ranking] for i, ranking in enumerate(rankings)}
        return evaluate(qrels, run, ["nDCG@10"]).means["nDCG@10"]

    @cached_property
    def _lists(self) -> list[tuple[Query, list[Document]]]:
        return [(query, query.documents(query.candidates)) for query in self.queries.draw(None, "dev")]


class _Once:
    """Every ranker gets the same batch of pairs, which is summarized once."""

    def __init__(self, summarizer: Summarizer) -> None:
        self._summarizer, self.fingerprint = summarizer, summarizer.fingerprint
        self._summaries: list[Summary] | None = None

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        self._summaries = self._summaries or self._summarizer.summarize(pairs)
        return self._summaries
