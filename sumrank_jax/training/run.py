"""A recipe's `train` section, and its stages over one output folder."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from etils import epath
from pydantic import Field, model_validator

from sumrank_jax.core.errors import InputError, RecipeError
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.stored import Stored
from sumrank_jax.model import runtime
from sumrank_jax.model.checkpoint import latest_checkpoint
from sumrank_jax.model.loading import Model
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.training.datasets import existing_dataset
from sumrank_jax.training.dev import Dev, DevSettings
from sumrank_jax.training.grpo import GrpoSettings, grpo
from sumrank_jax.training.judge import Judge
from sumrank_jax.training.lists import ListSettings, RankedList, make_lists
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.queries import Queries, Source
from sumrank_jax.training.ranker import DistillationSettings, train_ranker
from sumrank_jax.training.sft import SftSettings, sft
from sumrank_jax.training.teach import Lesson, TeachSettings, teach


class TrainSettings(Settings):
    policy: PolicySettings = PolicySettings(name="Qwen/Qwen2.5-3B-Instruct")
    data: tuple[Source, ...] = ()
    false_negative_filter: RankerSettings | None = None  # drops unjudged candidates that it ranks above every positive
    teach: TeachSettings = TeachSettings()
    sft: SftSettings | None = SftSettings()  # null: GRPO starts from the untrained model
    lists: ListSettings = ListSettings()
    grpo: GrpoSettings = GrpoSettings()
    ranker: DistillationSettings | None = None
    dev: DevSettings | None = None
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        own = self.ranker and (self.ranker.model.name, self.ranker.model.lora)
        if self.sft and self.sft.from_ranker and own != (self.policy.name, self.policy.lora):
            raise ValueError("sft.from_ranker needs a train.ranker whose model has the policy's name and lora")
        return self


@dataclass(frozen=True)
class Training:
    """Each stage reads what the one before it stored, and does only what is left of its own work."""

    settings: TrainSettings
    output: epath.Path

    def __post_init__(self) -> None:
        runtime.prepare()

    def all(self) -> None:
        _ = self._judge, self._dev and self._dev.queries.fingerprint  # their faults shouldn't show only after hours
        if self.settings.ranker is not None:
            self.ranker()
        if self.settings.sft is not None:
            self.teach()
            self.sft()
        self.grpo()

    def teach(self) -> None:
        teach(self.output, self.settings.teach, self.settings.policy, self._queries)

    def sft(self) -> None:
        settings = self.settings
        if settings.sft is None:
            raise RecipeError("the recipe turns SFT off: train.sft is null")
        if settings.sft.from_ranker:
            self._check_finished("ranker")
        lessons = existing_dataset(self.output / "teach", Lesson)
        sft(self.output, settings.sft, settings.policy, lessons, self._dev, settings.seed)

    def lists(self) -> Stored[RankedList]:
        lists, policy, seed = self.settings.lists, self.settings.policy, self.settings.seed
        chosen = lists.background
        writer = chosen.build() if chosen else policy.summarizer(self._before_grpo(), lists.temperature, seed)
        return make_lists(self.output / "lists", lists, policy, self._queries, writer, seed)

    def grpo(self) -> None:
        settings, lists = self.settings, self.lists()  # made again if the SFT model has changed
        grpo(
            self.output, settings.grpo, settings.policy, self._before_grpo, lists, self._judge, self._dev, settings.seed
        )

    def ranker(self) -> None:
        if (settings := self.settings).ranker is None:
            raise RecipeError("the recipe has no train.ranker")
        dev = Dev(Queries(settings.dev.data, "dev", 0), [], settings.dev.skip_refusals) if settings.dev else None
        train_ranker(self.output, settings.ranker, self._queries, dev, settings.seed)

    def _before_grpo(self) -> Model:
        if self.settings.sft is None:
            return self.settings.policy.load(self.settings.seed)
        self._check_finished("sft")
        return self.settings.policy.load(self.settings.seed, self.output / "sft")

    def _check_finished(self, stage: str) -> None:
        last = latest_checkpoint(self.output / stage)
        if last is None or last.progress["step"] < last.progress["steps"]:
            raise InputError(f"{self.output / stage} isn't finished: run `sumrank train {stage}` first, or `train all`")

    @cached_property
    def _queries(self) -> Queries:
        screen = self.settings.false_negative_filter
        judge = Judge(screen.build(), self.settings.grpo.patience) if screen else None
        return Queries(self.settings.data, "train", self.settings.seed, judge)

    @cached_property
    def _judge(self) -> Judge:
        return self.settings.grpo.judge()

    @cached_property
    def _dev(self) -> Dev | None:
        if (dev := self.settings.dev) is None:
            return None
        rankers = [Judge(ranker.build(), self.settings.grpo.patience) for ranker in dev.rankers]
        return Dev(Queries(dev.data, "dev", 0), rankers or [self._judge], dev.skip_refusals)
