"""Stage 3: GRPO, where a summary is rewarded by how well its list is then ranked."""

import functools
import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, Self

from etils import epath
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data.stored import Stored
from sumrank_jax.generation.base import Tokens
from sumrank_jax.generation.engine import Engine
from sumrank_jax.model.loading import Model
from sumrank_jax.rank.options import WithModel
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.training.dev import Dev
from sumrank_jax.training.judge import Judge, Patience
from sumrank_jax.training.lists import RankedList, refreshed
from sumrank_jax.training.loop import LoopSettings, Report, Stage, Turn, means, train
from sumrank_jax.training.losses import Average, Grpo, Loss, OwnLossSettings, Ratio
from sumrank_jax.training.policy import PolicySettings, start_from
from sumrank_jax.training.prompting import Prompter, Task
from sumrank_jax.training.queries import Queries
from sumrank_jax.training.reward import RewardRules, Term, Trial
from sumrank_jax.training.reward_terms import EvidenceTerm, RewardSettings
from sumrank_jax.training.rollouts import Group, reinforce, roll_out, sampled_logprobs
from sumrank_jax.training.scoring import Scored, report, start_scoring
from sumrank_jax.training.trainer import PerToken, Trainer

_FLAT_STEPS = 10  # after this many steps in a row with equal rewards in every group, a warning is logged


class GrpoSettings(LoopSettings):
    ranker: RankerSettings | None = None
    reward: RewardSettings = RewardRules()
    patience: Patience = Patience()
    rollouts: int = Field(8, ge=2)  # G
    # Which documents of a list the policy summarizes: a positive and a negative, or one at random.
    targets: Literal["both", "random"] = "both"
    updates: PositiveInt = 2  # optimizer updates in a step, each on a share of its lists
    temperature: PositiveFloat = 1.0
    epsilon: PositiveFloat | tuple[PositiveFloat, PositiveFloat] = 0.2
    beta: NonNegativeFloat = 0.001
    average: Average = "sequence"
    refresh_background: bool = False  # at the start of every epoch after the first
    # The rest is not in the paper.
    ratio: Ratio = "token"
    scale_rewards: bool = True  # divide advantages by their group's standard deviation
    dynamic_sampling: NonNegativeInt = 0  # the most extra batches sampled to replace groups whose rewards are equal
    vary: bool = False  # augment the data: restyle queries and text, and insert distractors
    loss: OwnLossSettings | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({term.label for term in self.terms}) < len(self.terms):
            raise ValueError("two terms of the reward have one name: give one of them a `name`")
        return self

    @property
    def terms(self) -> Sequence[Term]:
        return self.reward if isinstance(self.reward, tuple) else [self.reward]

    @property
    def needs_reference(self) -> bool:
        return self.beta > 0 or self.loss is not None

    def objective(self) -> Loss:
        if self.loss is not None:
            return self.loss.build(self.temperature)
        return Grpo(self.epsilon, self.beta, self.temperature, self.ratio)

    def judge(self, queries: Queries) -> Judge | None:
        """The reward's ranker, if it needs one. Raises if the reward can't be computed for these queries."""
        if any(isinstance(term, EvidenceTerm) for term in self.terms) and not queries.has_evidence:
            raise RecipeError("the reward has an `evidence` term, and no collection of train.data has evidence.jsonl")
        if not [term for term in self.terms if term.uses_ranker]:
            return None
        if self.ranker is None:
            raise RecipeError("train.grpo needs a `ranker` for its reward")
        remote = isinstance(self.ranker, WithModel) and self.ranker.model.kind != "local"
        return Judge(self.ranker.build(), self.patience, remote)


def grpo(
    folder: epath.Path,
    settings: GrpoSettings,
    policy: PolicySettings,
    load: Callable[[], Model],
    lists: Stored[RankedList],
    queries: Queries,
    judge: Judge | None,
    dev: Dev | None,
    seed: int,
) -> None:
    inputs = {"data": lists.fingerprint, "ranker": judge and judge.fingerprint, **policy.inputs()}
    if any(isinstance(term, EvidenceTerm) for term in settings.terms):
        inputs["evidence"] = queries.evidence_fingerprint
    begin = functools.partial(_Steps, folder, settings, policy, lists, queries, judge, seed)
    score = dev.of_summarizer(policy) if dev else None
    stage = Stage(folder, settings, len(lists), seed, inputs, begin, score, settings.updates)
    train(stage, lambda: start_from(load(), policy.metadata() | queries.metadata()))


class _Steps:
    def __init__(
        self,
        folder: epath.Path,
        settings: GrpoSettings,
        policy: PolicySettings,
        lists: Stored[RankedList],
        queries: Queries,
        judge: Judge | None,
        seed: int,
        trainer: Trainer,
    ) -> None:
        self.folder, self.settings, self.policy, self.lists, self.queries = folder, settings, policy, lists, queries
        self.judge, self.seed, self.trainer, self.prompter = judge, seed, trainer, Prompter.of(policy)
        self.loss = settings.objective()
        self.reference = trainer.snapshot(trainer.weights.decoder.dtype) if settings.needs_reference else None
        self.background, self.flat_steps = (0, lists), 0

    def __call__(self, turn: Turn) -> Report:
        settings, lists = self.settings, self._lists_of(turn.epoch)
        engine = Engine(self.trainer.snapshot(), self.policy)
        if settings.dynamic_sampling:
            sampled, kept = self._sample_until_rewards_differ(engine, turn, lists)
            del engine
            parts = self._shares(kept)
            references = [self._reference([scored.group for scored in part]) for part in parts]
        else:
            started = [self._sample(engine, f"{turn.step}", lists, share) for share in self._shares(turn.indices)]
            del engine
            references = [self._reference(groups) for groups, _ in started]  # while a remote ranker works
            parts = [wait() for _, wait in started]
            sampled = [scored for part in parts for scored in part]
        # All rewards arrive before the first update, so a ranker's failure never leaves a step half applied.
        updates = [self._update(part, reference) for part, reference in zip(parts, references, strict=True)]
        self._watch_signal(turn, sampled)
        metrics, samples = report(sampled)
        learned = means(**{name: [update[name] for update in updates] for name in (updates[0] if updates else ())})
        return Report(learned | metrics | {"groups_trained": sum(map(len, parts))}, samples)

    def _shares[T](self, items: Sequence[T]) -> list[Sequence[T]]:
        return [items[update :: self.settings.updates] for update in range(min(self.settings.updates, len(items)))]

    def _sample(
        self, engine: Engine, draw: str, lists: Sequence[RankedList], indices: Sequence[int]
    ) -> tuple[list[Group], Callable[[], list[Scored]]]:
        """Sample a group for each target of these lists. Also returns a function that waits for their rewards."""
        settings, chosen, requests = self.settings, [], []
        for index in indices:
            listed, generator = lists[index], random.Random(f"{self.seed} {draw} {index}")
            for target in _targets(listed.grades, settings.targets, generator):
                shown = listed.query, listed.documents[target]
                task = self.prompter.task(*(self.prompter.vary(*shown, "", generator)[:2] if settings.vary else shown))
                chosen.append((listed, target, task))
                requests.append(replace(task.request, temperature=settings.temperature, seed=generator.getrandbits(48)))
        groups = roll_out(engine, requests, settings.rollouts)
        trials = [
            self._trial(*place, rollout.tokens)
            for place, group in zip(chosen, groups, strict=True)
            for rollout in group.rollouts
        ]
        return groups, start_scoring(settings.terms, self.judge, groups, trials)

    def _trial(self, listed: RankedList, target: int, task: Task, tokens: Tokens) -> Trial:
        summary, document = task.summary(tokens), self.prompter.document(listed.documents[target]).content
        holds = self.queries.holds_evidence(listed.query, summary) if listed.grades[target] >= 1 else None
        place = listed.query, listed.background, listed.grades, target, document
        return Trial(*place, summary, task.length(tokens), self.policy.max_tokens, holds, self.policy.mode == "quote")

    def _sample_until_rewards_differ(
        self, engine: Engine, turn: Turn, lists: Sequence[RankedList]
    ) -> tuple[list[Scored], list[Scored]]:
        """DAPO's dynamic sampling. Returns all sampled groups, and up to a batch of those whose rewards differ."""
        sampled = self._sample(engine, f"{turn.step}", lists, turn.indices)[1]()
        wanted = len(sampled)
        for extra in range(self.settings.dynamic_sampling):
            if sum(scored.has_signal for scored in sampled) >= wanted:
                break
            draw = f"{turn.step}+{extra}"
            indices = random.Random(f"{self.seed} {draw}").sample(range(len(lists)), len(turn.indices))
            sampled += self._sample(engine, draw, lists, indices)[1]()
        return sampled, [scored for scored in sampled if scored.has_signal][:wanted]

    def _reference(self, groups: Sequence[Group]) -> PerToken:
        """The reference policy's log-probabilities. With no KL term the sampler's are used, which saves a pass."""
        if self.reference is None:
            return sampled_logprobs(groups)
        families = [group.family for group in groups]
        return self.trainer.logprobs(self.reference.weights, families, self.settings.temperature)

    def _update(self, part: Sequence[Scored], reference: PerToken) -> dict[str, float]:
        settings, groups, rewards = self.settings, [each.group for each in part], [each.rewards for each in part]
        terms = reinforce(self.trainer, self.loss, settings.average, groups, rewards, reference, settings.scale_rewards)
        return {name: value for name, value in terms.items() if name != "kl" or self.reference}

    def _watch_signal(self, turn: Turn, groups: Sequence[Scored]) -> None:
        self.flat_steps = 0 if any(len(set(scored.rewards)) > 1 for scored in groups) else self.flat_steps + 1
        if self.flat_steps == min(_FLAT_STEPS, turn.steps):
            logging.getLogger(__name__).warning(
                f"{self.folder} has no signal: for {self.flat_steps} steps, each group's rollouts have earned the same "
                "reward. Read samples.jsonl; try a higher temperature, more rollouts or a finer reward"
            )

    def _lists_of(self, epoch: int) -> Stored[RankedList]:
        if self.settings.refresh_background and epoch != self.background[0]:
            model = self.trainer.snapshot()
            writer = self.policy.summarizer(model, self.settings.temperature, self.seed + epoch)
            made_by = fingerprint(
                self.lists.fingerprint, self.settings.recipe(defaults=False), model.fingerprint, epoch
            )
            self.background = (
                epoch,
                refreshed(self.folder / f"lists-{epoch}", self.lists, self.prompter, writer, made_by),
            )
        return self.background[1]


def _targets(grades: Sequence[int], rule: str, generator: random.Random) -> list[int]:
    if rule == "random":
        return [generator.randrange(len(grades))]
    return [generator.choice([i for i, grade in enumerate(grades) if (grade >= 1) == kind]) for kind in (True, False)]
