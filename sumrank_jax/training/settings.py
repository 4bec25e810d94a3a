"""A recipe's `train` section."""

from collections.abc import Sequence
from typing import Self

from etils import epath
from pydantic import Field, model_validator

from sumrank_jax.core.recipes import load_recipe, read_recipe
from sumrank_jax.core.settings import Settings
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.training.dev import DevSettings
from sumrank_jax.training.grpo import GrpoSettings
from sumrank_jax.training.label import LabelSettings
from sumrank_jax.training.lists import ListSettings
from sumrank_jax.training.monitor import WandbSettings
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.queries import MODEL_LABELLED, Source
from sumrank_jax.training.ranker import DistillationSettings
from sumrank_jax.training.reader import ReaderTraining
from sumrank_jax.training.sft import SftSettings
from sumrank_jax.training.teach import TeachSettings


class TrainSettings(Settings):
    policy: PolicySettings = PolicySettings(name="Qwen/Qwen2.5-3B-Instruct")
    label: LabelSettings | None = None  # makes the collection `model-labelled`
    data: tuple[Source, ...] = ()
    false_negative_filter: RankerSettings | None = None  # drops unjudged candidates that it ranks above every positive
    reader: ReaderTraining | None = None
    teach: TeachSettings = TeachSettings()
    sft: SftSettings | None = SftSettings()  # null: GRPO starts from the untrained model
    lists: ListSettings = ListSettings()
    grpo: GrpoSettings | None = GrpoSettings()
    ranker: DistillationSettings | None = None
    dev: DevSettings | None = None
    wandb: WandbSettings | None = None
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        start = {"name", "adapter", "lora"}
        own = self.ranker and self.ranker.model.model_dump(include=start)
        if self.sft and self.sft.from_ranker and own != self.policy.model_dump(include=start):
            raise ValueError("sft.from_ranker needs a train.ranker whose model has the policy's name, adapter and lora")
        named = {source.collection for source in (*self.data, *(self.dev.data if self.dev else ()))}
        if MODEL_LABELLED in named and self.label is None:
            raise ValueError(f"the collection {MODEL_LABELLED} is made by train.label, and there is none")
        if self.label is not None and MODEL_LABELLED not in named:
            raise ValueError(f"nothing reads what train.label makes: add {{collection: {MODEL_LABELLED}}} to data")
        return self

    @staticmethod
    def load(recipe: epath.PathLike, overrides: Sequence[str] = ()) -> "TrainSettings":
        """The recipe's `train` section. The recipe's own pipeline, if it has one, is used for the dev score."""
        settings = load_recipe(TrainSettings, recipe, overrides, "train")
        if settings.dev is None or not {"summarizer", "ranker"} <= read_recipe(recipe, overrides).keys():
            return settings
        return settings.scored_by(load_recipe(PipelineSettings, recipe, overrides))

    @property
    def model_labelled(self) -> bool:
        """Whether a model made some of the labels that are trained on."""
        return any(source.model_labelled for source in self.data)

    def scored_by(self, pipeline: PipelineSettings) -> Self:
        """These settings with `pipeline` as the dev pipeline, unless `dev` already has one."""
        if self.dev is None or self.dev.pipeline is not None:
            return self
        return self.model_copy(update={"dev": self.dev.model_copy(update={"pipeline": pipeline})})
