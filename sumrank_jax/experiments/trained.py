"""Systems that are trained before they run. Stages with the same settings and code are shared between systems."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from etils import epath

from sumrank_jax.core.code import Code, code_of
from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.recipes import validate
from sumrank_jax.pipeline import PipelineSettings

if TYPE_CHECKING:
    from sumrank_jax.training.settings import TrainSettings


@dataclass(frozen=True)
class Trained:
    settings: "TrainSettings"
    stage: str | None  # the last one; None is the whole plan
    own: Mapping[str, Any]  # the pipeline's keys that the system itself sets

    @staticmethod
    def check(
        values: Any, stage: str | None, pipeline: PipelineSettings, source: str, own: Mapping[str, Any]
    ) -> "Trained":
        if not values:
            raise RecipeError(f"{source}: it is `trained`, and its recipe has no `train` section")
        from sumrank_jax.training.plan import PLACES, fits, plan
        from sumrank_jax.training.settings import TrainSettings

        settings = validate(TrainSettings, values, source, "train").scored_by(pipeline)
        models = {name: each.trains for name, each in plan(settings).items() if each.trains}
        if (last := stage or next(reversed(models), None)) not in models:
            raise RecipeError(
                f"{source}: its last stage is {last}, and the recipe trains {', '.join(models) or 'none'}"
            )
        if not fits(part := models[last], pipeline):
            raise RecipeError(f"{source}: it is `trained`, so {PLACES[part]}")
        trained = Trained(settings, stage, own)
        _ = trained.code  # read before any work, since a file may be edited while the experiment runs
        return trained

    @property
    def code(self) -> Code:
        from sumrank_jax.training.plan import plan

        return code_of([each.roots for name, each in plan(self.settings).items() if self.stage in (name, None)])

    def seeded(self, seed: int) -> "Trained":
        return replace(self, settings=self.settings.model_copy(update={"seed": seed}))

    def train(self, pipeline: PipelineSettings, folder: epath.Path, keep: bool = False) -> PipelineSettings:
        """Finish any training that is left. Returns `pipeline` with the trained models."""
        from sumrank_jax.training.run import Training

        training = Training(self.settings, folder, keep, shared=True)
        return training.with_models(pipeline, training.all(self.stage), self.own)
