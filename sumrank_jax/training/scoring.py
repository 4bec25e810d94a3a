"""Give GRPO's groups their rewards, and report on them."""

import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sumrank_jax.training import hosts
from sumrank_jax.training.judge import Judge
from sumrank_jax.training.loop import Report, means
from sumrank_jax.training.reward import Orders, Term, Trial, ndcg
from sumrank_jax.training.reward_terms import OverlongTerm
from sumrank_jax.training.rollouts import Group, free_tokens


@dataclass(frozen=True)
class Scored:
    """A group with its rewards. The other fields have one value for each rollout."""

    group: Group
    trials: Sequence[Trial]
    orders: Orders
    scores: Sequence[tuple[Term, Sequence[float]]]

    @property
    def rewards(self) -> list[float]:
        return self._total(self.scores)

    @property
    def has_signal(self) -> bool:
        """DAPO's filter: whether the rollouts' rewards differ, leaving out the length penalty."""
        return len(set(self._total([pair for pair in self.scores if not isinstance(pair[0], OverlongTerm)]))) > 1

    def _total(self, scores: Sequence[tuple[Term, Sequence[float]]]) -> list[float]:
        return [sum(term.weight * values[i] for term, values in scores) for i in range(len(self.trials))]


def start_scoring(
    terms: Sequence[Term], judge: Judge | None, groups: Sequence[Group], trials: Sequence[Trial]
) -> Callable[[], list[Scored]]:
    """Start ranking, and return a function that waits for the rewards. `trials` has one entry for each rollout."""
    ranked = [trial for trial in trials if any(term.needs_order(trial) for term in terms)]
    wait = judge.start([trial.passages() for trial in ranked]) if judge else list

    def scored() -> list[Scored]:
        found = {trial: order.indices for trial, order in zip(ranked, wait(), strict=True)}
        orders = [found.get(trial) for trial in trials]
        # One host scores for all, so that they agree even where a user's reward is random.
        scores = [(term, hosts.on_leader(functools.partial(term.scores, trials, orders))) for term in terms]
        ends = itertools.accumulate((len(group.rollouts) for group in groups), initial=0)
        return [
            Scored(group, trials[a:b], orders[a:b], [(term, values[a:b]) for term, values in scores])
            for group, (a, b) in zip(groups, itertools.pairwise(ends), strict=True)
        ]

    return scored


def report(groups: Sequence[Scored]) -> Report:
    trials = [trial for scored in groups for trial in scored.trials]
    orders = [order for scored in groups for order in scored.orders]
    logprobs = [
        logprob
        for scored in groups
        for rollout, free in zip(scored.group.rollouts, free_tokens(scored.group.family), strict=True)
        for logprob in itertools.compress(rollout.logprobs or (), free)
    ]
    terms = {
        f"reward_{term.label}": [statistics.fmean(scored.scores[index][1]) for scored in groups]
        for index, (term, _) in enumerate(groups[0].scores)
    }
    metrics = means(
        reward=[reward for scored in groups for reward in scored.rewards],
        **terms,
        ndcg=[ndcg(trial.grades, order) for trial, order in zip(trials, orders, strict=True) if order is not None],
        entropy=[-logprob for logprob in logprobs],  # the sampled tokens' mean surprisal is an unbiased estimate
        refused_positives=[trial.refuses(trial.summary) for trial in trials if trial.positive],
        refused_negatives=[trial.refuses(trial.summary) for trial in trials if not trial.positive],
        holds_evidence=[trial.holds_evidence for trial in trials if trial.holds_evidence is not None],
        summary_tokens=[trial.tokens for trial in trials],
        groups_without_variance=[len(set(scored.rewards)) == 1 for scored in groups],
        lists_without_competition=[
            all(first.refuses(text) for i, text in enumerate(first.background) if i != first.target)
            for first in (scored.trials[0] for scored in groups)
        ],
    )
    samples = [
        {"query": trial.query, "positive": trial.positive, "summary": trial.summary, "reward": reward}
        for trial, reward in ((scored.trials[0], scored.rewards[0]) for scored in groups[:2])
    ]
    return Report(metrics, samples)
