"""Combine a candidate's signals into its final score and rank. No other module does this."""

import math
from collections.abc import Sequence

from pydantic import NonNegativeFloat

from sumrank_jax.core.settings import Settings
from sumrank_jax.pipeline.candidates import Candidate, Judgement
from sumrank_jax.rank.base import falling

type Scored = list[tuple[Candidate, float]]  # best first

_SUREST_REFUSAL = 1e-4  # a refusal's probability is clipped to at least this far from 0 and 1


class Fusion(Settings):
    """The weights of the penalties that are subtracted from a document's log-odds from the shortlist's ranker."""

    refusal: NonNegativeFloat = 0.0  # times the log-odds of the summarizer's refusal
    rank: NonNegativeFloat = 0.0  # times the log of its summary's rank


def log_odds(candidate: Candidate) -> float:
    """The log-odds of relevance, according to the shortlist's ranker."""
    return _logit(_own(candidate.of_document), 1e-15) if candidate.of_document else -math.inf


def fused(candidates: Sequence[Candidate], fusion: Fusion, depth: int) -> Scored:
    """Score each candidate by its shortlist log-odds, minus the penalties of `fusion`.

    The rank penalty uses the summary's rank, or the shortlist's rank if there is no summary. Ranks are capped at `depth
    + 1`, which is also the rank of a summary that wasn't ranked.
    """

    def score(candidate: Candidate) -> float:
        if candidate.of_document is None:
            return 0.0
        refusal, rank = candidate.refusal_probability, depth + 1
        if candidate.of_summary or candidate.summary is None:
            rank = min((candidate.of_summary or candidate.of_document).rank, rank)
        total = log_odds(candidate) - fusion.rank * math.log(rank)
        total -= 0 if refusal is None else fusion.refusal * _logit(refusal, _SUREST_REFUSAL)
        return 1 / (1 + math.exp(min(-total, 700)))

    first = sorted(candidates, key=lambda each: each.of_document.rank if each.of_document else math.inf)
    return sorted(((candidate, score(candidate)) for candidate in first), key=lambda pair: -pair[1])


def in_order(candidates: Sequence[Candidate]) -> Scored:
    """Ranked summaries, then refusals, then all others.

    Each score is the candidate's own relevance estimate, lowered where needed to keep the scores non-increasing.
    """
    ranked = [each for each in candidates if each.of_summary]
    refused = [each for each in candidates if not each.of_summary and each.is_refused]
    others = [each for each in candidates if not (each.of_summary or each.is_refused)]
    order = [*ranked, *sorted(refused, key=lambda each: -_estimate(each)), *others]
    scores = list(map(_estimate, order))
    # The paper ranks refusals too. One ranked above a real summary mustn't score 0, or all later scores would be 0.
    last = max((place for place, each in enumerate(ranked) if not each.is_refused), default=0)
    for place, each in enumerate(ranked[:last]):
        scores[place] = scores[place] or (1 / (place + 2) if each.is_refused else 0.0)
    return list(zip(order, falling(scores), strict=True))


def _estimate(candidate: Candidate) -> float:
    """Relevance from the last ranker that gave scores, else from the refusal's probability, else from a rank."""
    judgements = [each for each in (candidate.of_summary, candidate.of_document) if each]
    if known := [each.relevance for each in judgements if each.relevance is not None]:
        return known[0]
    if candidate.refusal_probability is not None:
        return 1 - candidate.refusal_probability
    return _own(judgements[0]) if judgements and not candidate.is_refused else 0.0


def _own(judgement: Judgement) -> float:
    return 1 / (judgement.rank + 1) if judgement.relevance is None else judgement.relevance


def _logit(probability: float, margin: float) -> float:
    probability = min(max(probability, margin), 1 - margin)
    return math.log(probability / (1 - probability))
