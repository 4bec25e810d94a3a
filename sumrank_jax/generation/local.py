"""Settings of a model that runs in this process."""

from typing import ClassVar, Literal

from sumrank_jax.generation.base import Ability
from sumrank_jax.generation.engine import ABILITIES, Engine, EngineSettings
from sumrank_jax.model.loading import load_model
from sumrank_jax.model.precision import Precision
from sumrank_jax.model.sharding import MeshSettings


class LocalSettings(EngineSettings):
    abilities: ClassVar[frozenset[Ability]] = ABILITIES

    kind: Literal["local"] = "local"
    name: str  # a hub name, a model's or adapter's folder, a training output, built-in:NAME or random:SHAPE
    adapter: str | None = None
    dtype: Precision = "auto"
    mesh: MeshSettings = MeshSettings()

    def build(self) -> Engine:
        return Engine(load_model(self.name, self.mesh.build(), self.dtype, self.adapter), self)
