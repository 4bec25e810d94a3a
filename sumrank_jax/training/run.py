"""Run a recipe's stages."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from etils import epath

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.data.stored import read_records
from sumrank_jax.model import runtime
from sumrank_jax.model.loading import Model
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.training.datasets import Cache
from sumrank_jax.training.dev import Dev
from sumrank_jax.training.folders import Folders, SharedFolders
from sumrank_jax.training.grpo import grpo
from sumrank_jax.training.judge import Judge, Patience
from sumrank_jax.training.label import label
from sumrank_jax.training.lists import RankedList, make_lists
from sumrank_jax.training.loop import LoopSettings
from sumrank_jax.training.marked_blocks import MarkedBlocks, mark_blocks
from sumrank_jax.training.plan import Planned, fits, needed, plan, reader_for_dev, with_model, with_reader
from sumrank_jax.training.queries import MODEL_LABELLED, Queries, Source
from sumrank_jax.training.ranker import Ordered, make_orders, train_ranker
from sumrank_jax.training.reader import train_reader
from sumrank_jax.training.settings import TrainSettings
from sumrank_jax.training.sft import sft
from sumrank_jax.training.teach import Lesson, teach

__all__ = ["TrainSettings", "Training"]

_BROUGHT_UP_TO_DATE = {"reader": "marked", "ranker": "orders", "grpo": "lists"}


@dataclass(frozen=True)
class Training:
    """A training run. Each stage reads what earlier ones stored, and resumes its own work where it stopped."""

    settings: TrainSettings
    output: epath.Path
    keep: bool = False  # use stored work although the code that made it has changed
    shared: bool = False  # `output` also holds other runs, as in an experiment

    def __post_init__(self) -> None:
        runtime.prepare()

    @cached_property
    def stages(self) -> dict[str, Planned]:
        return plan(self.settings)

    def folder(self, name: str) -> epath.Path:
        return self._folders.of(self.stages[name])

    def all(self, last: str | None = None) -> list[str]:
        """Run every stage, or `last` and those that it needs. Returns their names."""
        names = [*needed(self.stages, last), last] if last else list(self.stages)
        if not names:
            raise RecipeError("the recipe turns every stage off")
        for name in names:
            self._folders.check_code(self.stages[name])
        if names[0] == "label":
            self._run("label")
        self._check_parts(names)
        for name in names[names[0] == "label" :]:
            self._run(name)
        return names

    def run(self, name: str) -> None:
        """Run one stage. The stages that it reads must be finished, and still match the recipe."""
        if name not in self.stages:
            raise RecipeError(f"the recipe has no stage `{name}`: it has {', '.join(self.stages) or 'none'}")
        dataset = _BROUGHT_UP_TO_DATE.get(name)
        for earlier in reversed(needed(self.stages, name)):
            if earlier != dataset:
                self._folders.check_current(self.stages[earlier])
        names = [dataset, name] if dataset else [name]
        for each in names:
            self._folders.check_code(self.stages[each])
        for each in names:
            self._run(each)

    def with_models(self, pipeline: PipelineSettings, names: list[str], own: Mapping[str, Any]) -> PipelineSettings:
        """The pipeline with the models that these stages trained, wherever it has a component of that kind."""
        for name in names:
            if (part := self.stages[name].trains) and fits(part, pipeline):
                pipeline = with_model(pipeline, part, self.folder(name), self.settings, own)
        return pipeline

    def _run(self, name: str) -> None:
        self._folders.begin(self.stages[name])
        getattr(self, f"_{name}")(self.folder(name))
        self._folders.end(self.stages[name])

    def _check_parts(self, names: list[str]) -> None:
        """Build the late stages' parts now, so that a fault in their settings doesn't show only after hours."""
        settings = self.settings
        if "grpo" in names and settings.grpo:
            _ = settings.grpo.objective(), None if "reader" in self.stages["grpo"].reads else self._judge
        if settings.dev:
            _ = self._dev_queries.fingerprint, [self._dev(name) for name in ("sft", "grpo") if name in names]

    def _label(self, folder: epath.Path) -> None:
        assert self.settings.label
        label(folder, self.settings.label, self._cache)

    def _marked(self, folder: epath.Path) -> None:
        assert self.settings.reader
        mark_blocks(folder, self.settings.reader.marking(), self._queries, self._cache, self.settings.seed)

    def _reader(self, folder: epath.Path) -> None:
        settings, records = self.settings, read_records(self.folder("marked"), MarkedBlocks)
        assert settings.reader
        own = settings.reader.model_copy(update={"sft": self._watched(settings.reader.sft)})
        dev = Dev(self._dev_queries, settings.dev, self._patience) if settings.dev else None
        score = dev.of_reader(reader_for_dev(settings)) if dev else None
        train_reader(folder, own, records, records.fingerprint, self._queries.metadata(), score, settings.seed)

    def _orders(self, folder: epath.Path) -> None:
        assert self._later.ranker
        make_orders(folder, self._later.ranker.orders(), self._queries, self._cache, self._later.seed)

    def _ranker(self, folder: epath.Path) -> None:
        settings, orders = self._later, read_records(self.folder("orders"), Ordered)
        assert settings.ranker
        own = settings.ranker.model_copy(update={"sft": self._watched(settings.ranker.sft)})
        dev = Dev(self._dev_queries, settings.dev, self._patience) if settings.dev else None
        train_ranker(folder, own, orders, self._queries.metadata(), dev, settings.seed)

    def _teach(self, folder: epath.Path) -> None:
        teach(folder, self._later.teach, self._later.policy, self._queries, self._cache)

    def _sft(self, folder: epath.Path) -> None:
        settings, lessons = self._later, read_records(self.folder("teach"), Lesson)
        assert settings.sft
        start = self.folder("ranker") if settings.sft.from_ranker else None
        own, metadata = self._watched(settings.sft), self._queries.metadata()
        sft(folder, own, settings.policy, start, lessons, metadata, self._dev("sft"), settings.seed)

    def _lists(self, folder: epath.Path) -> None:
        lists, policy, seed = self._later.lists, self._later.policy, self._later.seed
        chosen = lists.background
        writer = chosen.build() if chosen else policy.summarizer(self._before_grpo(), lists.temperature, seed)
        make_lists(folder, lists, policy, self._queries, writer, self._cache, seed)

    def _grpo(self, folder: epath.Path) -> None:
        settings, lists = self._later, read_records(self.folder("lists"), RankedList)
        assert settings.grpo
        own, dev = self._watched(settings.grpo), self._dev("grpo")
        grpo(folder, own, settings.policy, self._before_grpo, lists, self._queries, self._judge, dev, settings.seed)

    def _before_grpo(self) -> Model:
        return self._later.policy.load(self._later.seed, self.folder("sft") if self._later.sft else None)

    def _watched[S: LoopSettings](self, settings: S) -> S:
        return settings.model_copy(update={"wandb": settings.wandb or self._later.wandb})

    def _dev(self, name: str) -> Dev | None:
        settings = self._later
        if settings.dev is None:
            return None
        dev = settings.dev.for_policy(settings.policy, settings.grpo and settings.grpo.ranker)
        if dev.pipeline is None:
            raise RecipeError("train.dev needs a pipeline at the top of the recipe, or `rankers` of its own")
        others = [each for each in self.stages[name].reads if self.stages[each].trains != "summarizer"]
        pipeline = self.with_models(dev.pipeline, others, {})
        return Dev(self._dev_queries, dev.model_copy(update={"pipeline": pipeline}), self._patience)

    def _located(self, sources: tuple[Source, ...]) -> list[Source]:
        return [
            source.model_copy(update={"collection": str(self.folder("label"))})
            if source.collection == MODEL_LABELLED
            else source
            for source in sources
        ]

    @cached_property
    def _later(self) -> TrainSettings:
        """The settings for stages after `reader`, in which every ranker of kind reader uses the trained model."""
        return with_reader(self.settings, self.folder("reader")) if self.settings.reader else self.settings

    @cached_property
    def _folders(self) -> Folders:
        return (SharedFolders if self.shared else Folders)(self.output, self.keep)

    @cached_property
    def _cache(self) -> Cache:
        return Cache(self.output / "summaries", self.keep)

    @property
    def _patience(self) -> Patience:
        return self.settings.grpo.patience if self.settings.grpo else Patience()

    @cached_property
    def _queries(self) -> Queries:
        screen = self.settings.false_negative_filter
        judge = Judge(screen.build(), self._patience) if screen else None
        return Queries(self._located(self.settings.data), "train", self.settings.seed, judge)

    @cached_property
    def _dev_queries(self) -> Queries:
        return Queries(self._located(self.settings.dev.data if self.settings.dev else ()), "dev", 0)

    @cached_property
    def _judge(self) -> Judge | None:
        return self._later.grpo.judge(self._queries) if self._later.grpo else None
