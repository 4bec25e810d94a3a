"""Every ranker that a recipe can name."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from sumrank_jax.core.own import BUILT_IN, BY_OWNER, OWN, Built, OwnPart
from sumrank_jax.core.settings import Settings
from sumrank_jax.rank.cascade import Cascade
from sumrank_jax.rank.cross_encoder import CrossEncoderSettings
from sumrank_jax.rank.late_interaction import LateInteractionSettings
from sumrank_jax.rank.listwise import ListwiseSettings
from sumrank_jax.rank.pairwise import PairwiseSettings
from sumrank_jax.rank.pointwise_llm import QueryLikelihoodSettings, YesNoSettings
from sumrank_jax.rank.reader import ReaderSettings
from sumrank_jax.rank.simple import BlockMatching, InputOrder


class Stage(Settings):
    ranker: "RankerSettings"
    depth: PositiveInt | None = None  # how many top passages of the previous stage it sees; by default, all


class CascadeSettings(Settings):
    kind: Literal["cascade"] = "cascade"
    stages: tuple[Stage, ...] = Field(min_length=1)

    def build(self) -> Cascade:
        return Cascade([(stage.ranker.build(), stage.depth) for stage in self.stages])


class OwnRanker(OwnPart):
    def build(self) -> Built:
        return Built(self, self.instance("rank"))


_BuiltIn = Annotated[
    ListwiseSettings
    | PairwiseSettings
    | YesNoSettings
    | QueryLikelihoodSettings
    | CrossEncoderSettings
    | ReaderSettings
    | LateInteractionSettings
    | BlockMatching
    | InputOrder
    | CascadeSettings,
    Field(discriminator="kind"),
]
RankerSettings = Annotated[Annotated[_BuiltIn, BUILT_IN] | Annotated[OwnRanker, OWN], BY_OWNER]
Stage.model_rebuild()
