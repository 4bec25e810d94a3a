"""Stage 3: GRPO, with the rank that a summary earns as its reward."""

import functools
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from etils import epath
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data.stored import Stored
from sumrank_jax.generation.base import Request
from sumrank_jax.generation.engine import Engine
from sumrank_jax.model.loading import Model
from sumrank_jax.rank.base import Order
from sumrank_jax.rank.options import WithModel
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.summarize.refusal import is_refusal
from sumrank_jax.training.dev import Dev
from sumrank_jax.training.judge import Judge, Patience
from sumrank_jax.training.lists import RankedList, refreshed
from sumrank_jax.training.loop import LoopSettings, Report, Stage, Turn, train
from sumrank_jax.training.losses import Average, Grpo
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.reward import RewardRules, Trial, ndcg, needs_ranking, reward
from sumrank_jax.training.rollouts import Group, reinforce, roll_out
from sumrank_jax.training.trainer import PerToken, Trainer


class GrpoSettings(LoopSettings):
    ranker: RankerSettings | None = None
    reward: RewardRules = RewardRules()
    patience: Patience = Patience()
    rollouts: int = Field(8, ge=2)  # G
    targets: Literal["both", "random"] = "both"  # of each list: a positive and a negative, or any one document
    updates: PositiveInt = 2  # among which a step's lists are divided
    temperature: PositiveFloat = 1.0
    epsilon: PositiveFloat = 0.2
    beta: NonNegativeFloat = 0.001
    average: Average = "sequence"
    refresh_background: bool = False  # at the start of every epoch after the first

    def judge(self) -> Judge:
        if self.ranker is None:
            raise RecipeError("train.grpo needs a `ranker` for its reward")
        remote = isinstance(self.ranker, WithModel) and self.ranker.model.kind != "local"
        return Judge(self.ranker.build(), self.patience, remote)


def grpo(
    output: epath.Path,
    settings: GrpoSettings,
    policy: PolicySettings,
    load: Callable[[], Model],
    lists: Stored[RankedList],
    judge: Judge,
    dev: Dev | None,
    seed: int,
) -> None:
    folder = output / "grpo"
    inputs: dict[str, object] = {
        "data": lists.fingerprint,
        "ranker": judge.fingerprint,
        "prompt": policy.reading_fingerprint(),
    }
    inputs |= {"max_tokens": policy.max_tokens, "dev": dev.fingerprint if dev else None}
    begin = functools.partial(_Steps, folder, settings, policy, lists, judge, seed)
    score = functools.partial(dev.of_summarizer, policy) if dev else None
    train(Stage(folder, settings, len(lists), seed, inputs, policy.metadata(), begin, score, settings.updates), load)


@dataclass(frozen=True)
class _Part:
    """The groups of one update."""

    groups: list[Group]
    trials: list[list[Trial]]
    orders: Callable[[], list[Order]]  # of those trials that need ranking
    reference: PerToken


class _Steps:
    def __init__(
        self,
        folder: epath.Path,
        settings: GrpoSettings,
        policy: PolicySettings,
        lists: Stored[RankedList],
        judge: Judge,
        seed: int,
        trainer: Trainer,
    ) -> None:
        self.folder, self.settings, self.policy, self.lists = folder, settings, policy, lists
        self.judge, self.seed, self.trainer, self.reader = judge, seed, trainer, policy.reader()
        self.reference = trainer.snapshot(trainer.weights.decoder.dtype)
        self.background = 0, lists

    def __call__(self, turn: Turn) -> Report:
        settings, lists = self.settings, self._lists_of(turn.epoch)
        engine = Engine(self.trainer.snapshot(), self.policy)
        shares = [turn.indices[update :: settings.updates] for update in range(settings.updates)]
        parts = [self._sample(engine, turn.step, {i: lists[i] for i in share}) for share in shares if share]
        del engine
        # Every reward is in before the first update, so a failure leaves the weights at a step's boundary.
        orders = [self._orders(part) for part in parts]
        rewards = [
            [[reward(trial, found.get(trial), settings.reward) for trial in group] for group in part.trials]
            for part, found in zip(parts, orders, strict=True)
        ]
        loss = Grpo(settings.epsilon, settings.beta, settings.temperature)
        updates = [
            reinforce(self.trainer, loss, settings.average, part.groups, earned, part.reference)
            for part, earned in zip(parts, rewards, strict=True)
        ]
        metrics = {name: statistics.fmean(update[name] for update in updates) for name in updates[0]}
        report = _report(parts, [group for part in rewards for group in part], orders)
        return Report(metrics | report.metrics, report.samples)

    def _sample(self, engine: Engine, step: int, lists: dict[int, RankedList]) -> _Part:
        settings, chosen, requests = self.settings, [], []
        for index, listed in lists.items():
            generator = random.Random(f"{self.seed} {step} {index}")
            for target in _targets(listed.grades, settings.targets, generator):
                [prompt] = self.reader.encode([listed.pair(target)])
                chosen.append((listed, target))
                requests.append(
                    Request(prompt, self.policy.max_tokens, settings.temperature, generator.getrandbits(48))
                )
        groups = roll_out(engine, requests, settings.rollouts)
        trials = [
            [
                Trial(listed.query, listed.background, listed.grades, target, listed.documents[target], text.strip())
                for text in (engine.tokenizer.decode(rollout.tokens) for rollout in group.rollouts)
            ]
            for (listed, target), group in zip(chosen, groups, strict=True)
        ]
        orders = self.judge.start([trial.passages() for trial in self._ranked(trials)])
        families = [group.family for group in groups]
        return _Part(
            groups, trials, orders, self.trainer.logprobs(self.reference.weights, families, settings.temperature)
        )

    def _ranked(self, trials: list[list[Trial]]) -> list[Trial]:
        return [trial for group in trials for trial in group if needs_ranking(trial, self.settings.reward)]

    def _orders(self, part: _Part) -> dict[Trial, Sequence[int]]:
        return {trial: order.indices for trial, order in zip(self._ranked(part.trials), part.orders(), strict=True)}

    def _lists_of(self, epoch: int) -> Stored[RankedList]:
        if self.settings.refresh_background and epoch != self.background[0]:
            writer = self.policy.summarizer(self.trainer.snapshot(), self.settings.temperature, self.seed + epoch)
            made_by = fingerprint(self.lists.fingerprint, self.settings.recipe(), self.reference.fingerprint, epoch)
            self.background = epoch, refreshed(self.folder / f"lists-{epoch}", self.lists, writer, made_by)
        return self.background[1]


def _targets(grades: Sequence[int], rule: str, generator: random.Random) -> list[int]:
    if rule == "random":
        return [generator.randrange(len(grades))]
    return [generator.choice([i for i, grade in enumerate(grades) if (grade >= 1) == kind]) for kind in (True, False)]


def _report(parts: list[_Part], rewards: list[list[float]], orders: list[dict[Trial, Sequence[int]]]) -> Report:
    groups = [group for part in parts for group in part.trials]
    trials = [trial for group in groups for trial in group]
    ranked = {trial: order for found in orders for trial, order in found.items()}
    values: dict[str, Sequence[float]] = {
        "reward": [value for group in rewards for value in group],
        "ndcg": [ndcg(trial.grades, ranked[trial]) for trial in trials if trial in ranked],
        "refused_positives": [is_refusal(trial.summary) for trial in trials if trial.positive],
        "refused_negatives": [is_refusal(trial.summary) for trial in trials if not trial.positive],
        "summary_tokens": [
            len(rollout.tokens) for part in parts for group in part.groups for rollout in group.rollouts
        ],
        "groups_without_variance": [len(set(group)) == 1 for group in rewards],
        "lists_without_competition": [
            all(is_refusal(text) for i, text in enumerate(first.background) if i != first.target)
            for first, *_ in groups
        ],
    }
    samples = [
        {"query": trial.query, "positive": trial.positive, "summary": trial.summary, "reward": earned}
        for (trial, *_), (earned, *_) in zip(groups[:2], rewards, strict=False)
    ]
    return Report({name: statistics.fmean(column) for name, column in values.items() if column}, samples)
