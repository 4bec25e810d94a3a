"""A recipe's `experiment` section."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.collection import Collection
from sumrank_jax.data.first_stage import FirstStage
from sumrank_jax.data.metrics import parse_measure
from sumrank_jax.data.records import Run
from sumrank_jax.pipeline.request import MAX_DOCUMENTS

MEAN = "mean"  # the column that follows the datasets'
SUMMARIZING = "summarizing"  # among a paper's figures: the seconds for one query


def _without_nulls(values: Any) -> Any:
    """Drop null entries, so that an override can remove one. Keys become strings, since YAML reads 2019 as a number."""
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


class WholeCorpus(Settings):
    """In place of a first stage, for a small corpus: every document is a candidate, in the corpus's order."""

    kind: Literal["all"] = "all"

    @property
    def fingerprint(self) -> str:
        return self.kind

    def retrieve(self, collection: Collection, depth: int) -> Run:
        ids = [document.id for document in itertools.islice(collection.corpus, depth + 1)]
        if len(ids) > depth:
            raise InputError(f"{collection.name} has over {depth} documents: `kind: all` needs a depth that holds them")
        return dict.fromkeys(collection.queries, ids)


class DatasetSettings(Settings):
    collection: str  # anything that `rerank --data` takes
    split: str | None = None
    corpus: str | None = None  # another collection with the same ids, whose documents replace this one's
    first_stage: Annotated[FirstStage | WholeCorpus, Field(discriminator="kind")] | None = None  # bm25s by default
    shuffle: bool = False  # hide the first stage's order from the rerankers
    queries: PositiveInt | None = None  # a fixed sample of this many; by default, all that are judged
    evidence: str | None = None  # the folder with evidence.jsonl, if that isn't the corpus's


class TrainedSettings(Settings):
    """How a system's models are trained."""

    recipe: str | None = None  # by default, the one that the system starts from
    changes: dict[str, Any] = Field(default_factory=dict)  # to that recipe's `train` section
    stage: str | None = None  # the last one; by default, all are run


class SystemSettings(Settings, extra="allow"):
    """Any other key is a pipeline setting, and overrides the recipe that the system starts from."""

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

    recipe: str | None = None  # the recipe that follows the paper; the report lists every change from it
    datasets: tuple[str, ...] = ()  # the datasets that the paper's means are over
    figures: dict[str, dict[str, dict[str, float]]] = Field(default_factory=dict)  # measure -> system -> dataset
    differences: Named[str] = Field(default_factory=dict)  # a topic -> how ours differs, or may


class ExperimentSettings(Settings):
    title: str = "Experiment"
    datasets: Named[DatasetSettings] = Field(min_length=1)
    systems: Named[SystemSettings] = Field(min_length=1)
    baseline: str | None = None  # the system or row that the others are tested against; by default, the first
    depths: OneOrMore[Annotated[int, Field(ge=1, le=MAX_DOCUMENTS)]] = (100,)
    seeds: OneOrMore[NonNegativeInt] | None = None  # by default, each part keeps its own
    measures: OneOrMore[Annotated[str, AfterValidator(_measure)]] = ("nDCG@10", "AP@100", "RR")
    timed: bool = True  # false batches queries and shares results between systems
    # How many queries of each dataset are rerun, repeated and shuffled. By default 10, or none if untimed.
    stability_queries: NonNegativeInt | None = None
    paper: PaperSettings | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if MEAN in self.datasets:
            raise ValueError(f"a dataset can't be named {MEAN!r}, which is a column of the tables")
        return self

    @property
    def stability_count(self) -> int:
        return 10 * self.timed if self.stability_queries is None else self.stability_queries
