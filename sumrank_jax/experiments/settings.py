"""A recipe's `experiment` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from sumrank_jax.core.settings import Settings
from sumrank_jax.data.first_stage import FirstStage
from sumrank_jax.data.metrics import parse_measure
from sumrank_jax.pipeline.request import MAX_DOCUMENTS

MEAN = "mean"  # the column that follows the datasets'
SUMMARIZING = "summarizing"  # among a paper's figures: the seconds for one query


def _without_nulls(values: Any) -> Any:
    """So that an override can drop one entry. YAML reads a name such as 2019 as a number."""
    return (
        {str(key): value for key, value in values.items() if value is not None} if isinstance(values, dict) else values
    )


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _measure(name: str) -> str:
    parse_measure(name)
    return name


type Named[T] = Annotated[dict[str, T], BeforeValidator(_without_nulls)]
type OneOrMore[T] = Annotated[tuple[T, ...], BeforeValidator(_as_list), Field(min_length=1)]


class DatasetSettings(Settings):
    collection: str  # anything that `rerank --data` takes
    split: str | None = None
    first_stage: FirstStage | None = None  # bm25s by default
    queries: PositiveInt | None = None  # a fixed sample of this many; by default, all that are judged
    evidence: str | None = None  # the folder with evidence.jsonl, if that isn't the collection's


class TrainedSettings(Settings):
    """How a system's summarizer is trained."""

    recipe: str | None = None  # by default, the one that the system starts from
    changes: dict[str, Any] = Field(default_factory=dict)  # to that recipe's `train` section
    stage: Literal["sft", "grpo"] = "grpo"  # the last one


class SystemSettings(Settings, extra="allow"):
    """Any other key is a pipeline's, and is laid over the recipe that the system starts from."""

    recipe: str | None = None  # by default, the experiment's own
    rerank: bool = True  # false gives the first stage's order
    trained: TrainedSettings | None = None
    sweep: Named[OneOrMore[Any]] = Field(default_factory=dict)  # a key as --set takes it -> its values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.rerank and (others := self.model_fields_set - {"rerank"}):
            raise ValueError(f"a system with `rerank: false` has no use for {', '.join(sorted(others))}")
        return self


class PaperSettings(Settings):
    """Published figures, to print beside ours."""

    recipe: str | None = None  # the one that follows the paper: whatever is changed from it is listed
    datasets: tuple[str, ...] = ()  # those of its means
    figures: dict[str, dict[str, dict[str, float]]] = Field(default_factory=dict)  # measure -> system -> dataset
    differences: Named[str] = Field(default_factory=dict)  # a topic -> how ours differs, or may


class ExperimentSettings(Settings):
    title: str = "Experiment"
    datasets: Named[DatasetSettings] = Field(min_length=1)
    systems: Named[SystemSettings] = Field(min_length=1)
    baseline: str | None = None  # the system that the others are tested against; by default, the first
    depths: OneOrMore[Annotated[int, Field(ge=1, le=MAX_DOCUMENTS)]] = (100,)
    seeds: OneOrMore[NonNegativeInt] | None = None  # by default, each part keeps its own
    measures: OneOrMore[Annotated[str, AfterValidator(_measure)]] = ("nDCG@10", "AP@100", "RR")
    stability_queries: NonNegativeInt = 10  # of each dataset, which are also repeated and shuffled
    paper: PaperSettings | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.baseline is not None and self.baseline not in self.systems:
            raise ValueError(f"the baseline {self.baseline!r} is none of the systems: {', '.join(self.systems)}")
        if MEAN in self.datasets:
            raise ValueError(f"a dataset can't be named {MEAN!r}, which is a column of the tables")
        return self
