"""Systems whose summarizer is trained first. Those that differ only after SFT share its teacher's data and weights."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from etils import epath

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.recipes import validate
from sumrank_jax.experiments.trees import without
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.summarize.llm import LLMSummarizerSettings

if TYPE_CHECKING:
    from sumrank_jax.training.run import TrainSettings

# These may change when training resumes, so they have no say in a folder's name.
_FREE = {
    "addresses", "concurrency", "timeout", "retries", "key_variable", "patience", "mesh", "cache_gib", "max_sequences",
    "prefill_tokens", "micro_batch_tokens", "remat", "save_minutes", "dev_every",
}  # fmt: skip


@dataclass(frozen=True)
class Trained:
    settings: "TrainSettings"
    stage: Literal["sft", "grpo"]

    @staticmethod
    def check(values: Any, stage: Literal["sft", "grpo"], pipeline: PipelineSettings, source: str) -> "Trained":
        if not values:
            raise RecipeError(f"{source}: it is `trained`, and its recipe has no `train` section")
        from sumrank_jax.training.run import TrainSettings

        settings, summarizer = validate(TrainSettings, values, source, "train"), pipeline.summarizer
        if not (isinstance(summarizer, LLMSummarizerSettings) and summarizer.model.kind == "local"):
            raise RecipeError(f"{source}: it is `trained`, so its summarizer must be of kind llm, with a local model")
        if stage == "sft" and settings.sft is None:
            raise RecipeError(f"{source}: its last stage is sft, and train.sft is null")
        return Trained(settings, stage)

    def seeded(self, seed: int) -> "Trained":
        return replace(self, settings=self.settings.model_copy(update={"seed": seed}))

    def train(self, pipeline: PipelineSettings, folder: epath.Path) -> PipelineSettings:
        """Does what is left of the training, and gives `pipeline` with the model that came of it."""
        from sumrank_jax.training.run import Training

        settings = self.settings
        output = folder / f"grpo-{fingerprint(without(settings, _FREE))[:12]}"
        if self.stage == "grpo":
            settings.grpo.judge()  # a reward that can't be had shouldn't show only after hours of SFT
        if settings.sft is not None:
            judge = settings.dev and settings.grpo.ranker  # it picks the best checkpoint
            shared = without(settings, _FREE | {"lists", "grpo"}), judge and without(judge, _FREE)
            first = Training(settings, folder / f"sft-{fingerprint(shared)[:12]}")
            first.teach()
            first.sft()
            if self.stage == "sft":
                return _with_model(pipeline, first.output / "sft")
            policy = settings.policy.model_copy(update={"name": str(first.output / "sft"), "adapter": None})
            settings = settings.model_copy(update={"policy": policy, "sft": None})
        second = Training(settings, output)
        second.lists()
        second.grpo()
        return _with_model(pipeline, output / "grpo")


def _with_model(pipeline: PipelineSettings, folder: epath.Path) -> PipelineSettings:
    assert isinstance(pipeline.summarizer, LLMSummarizerSettings)
    model = pipeline.summarizer.model.model_copy(update={"name": str(folder), "adapter": None})
    return pipeline.model_copy(update={"summarizer": pipeline.summarizer.model_copy(update={"model": model})})
