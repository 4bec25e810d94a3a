"""A recipe's stages, their order, and what each depends on. Both `train all` and experiments follow this plan."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from etils import epath
from pydantic import BaseModel

from sumrank_jax.core.code import Code, code_of
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.own import OwnPart
from sumrank_jax.core.recipes import merge
from sumrank_jax.core.settings import rewrite
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.rank.listwise import ListwiseSettings
from sumrank_jax.rank.reader import ReaderSettings
from sumrank_jax.summarize.llm import LLMSummarizerSettings
from sumrank_jax.training.dev import Dev
from sumrank_jax.training.grpo import GrpoSettings, grpo
from sumrank_jax.training.label import label
from sumrank_jax.training.lists import make_lists
from sumrank_jax.training.marked_blocks import mark_blocks
from sumrank_jax.training.optimizer import OptimizerSettings
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.queries import Queries
from sumrank_jax.training.ranker import make_orders, train_ranker
from sumrank_jax.training.reader import train_reader
from sumrank_jax.training.settings import TrainSettings
from sumrank_jax.training.sft import sft
from sumrank_jax.training.teach import teach

type Part = Literal["reader", "ranker", "summarizer"]

PLACES: dict[Part, str] = {
    "reader": "one of its rankers must be of kind reader",
    "ranker": "its ranker must be of kind listwise, with a local model",
    "summarizer": "its summarizer must be of kind llm, with a local model",
}

# These may change when a run resumes.
_FREE = {
    "addresses", "concurrency", "timeout", "retries", "key_variable", "patience", "mesh", "cache_gib", "max_sequences",
    "prefill_tokens", "micro_batch_tokens", "remat", "save_minutes", "dev_every", "wandb",
}  # fmt: skip


@dataclass(frozen=True)
class Planned:
    """A stage. Its `settings` and `roots` include those of every stage that it reads."""

    name: str
    reads: tuple[str, ...]
    settings: Mapping[str, str]  # a digest for each key of `train` that affects the result
    roots: tuple[Any, ...]  # the functions and settings from which its code's digest is taken
    trains: Part | None  # None: it makes a dataset

    @property
    def code(self) -> Code:
        return code_of(self.roots)


def plan(train: TrainSettings) -> dict[str, Planned]:
    """Each stage comes after those that it reads."""
    stages: dict[str, Planned] = {}

    def add(name: str, code: list[Any], reads: list[str], trains: Part | None = None, **settings: Any) -> None:
        reads = [
            each
            for each in ("reader", *reads)
            if each in stages and (each in reads or _readers(tuple(settings.values())))
        ]
        digests = {key: fingerprint(_chosen(value)) for key, value in settings.items()}
        roots = (*code, *settings.values(), *([OptimizerSettings] if trains else []))
        for earlier in map(stages.__getitem__, reads):
            digests, roots = {**earlier.settings, **digests}, (*earlier.roots, *roots)
        stages[name] = Planned(name, tuple(reads), digests, roots, trains)

    data: dict[str, Any] = {
        "data": train.data,
        "false_negative_filter": train.false_negative_filter,
        "seed": train.seed,
    }
    if train.label:
        add("label", [label], [], label=train.label)
    if train.reader:
        add("marked", [mark_blocks, Queries], ["label"], **data, marked=train.reader.marking())
        dev: Any = train.dev and (train.dev.data, reader_for_dev(train))
        add("reader", [train_reader, dev and Dev], ["marked"], "reader", reader=train.reader, dev=dev)
    if train.ranker:
        add("orders", [make_orders, Queries], ["label"], **data, orders=train.ranker.orders())
        dev = train.dev and (train.dev.data, train.dev.skip_refusals)
        add("ranker", [train_ranker, dev and Dev], ["orders"], "ranker", ranker=train.ranker, dev=dev)

    # The dev score is that of the whole pipeline, with the other parts that this run trains.
    dev = train.dev and train.dev.for_policy(train.policy, train.grpo and train.grpo.ranker)
    scoring = [Dev] if dev else []
    others = ["ranker"] if dev and dev.pipeline and fits("ranker", dev.pipeline) else []
    if train.sft:
        add(
            "teach",
            [teach, Queries, PolicySettings],
            ["label"],
            **data,
            teach=train.teach,
            prompt=(train.policy.reading(), train.policy.shortlist),
        )
        reads = ["teach", *others, *(["ranker"] if train.sft.from_ranker else [])]
        add("sft", [sft, *scoring], reads, "summarizer", sft=train.sft, policy=train.policy, dev=dev)
    if train.grpo:
        reads = ["label"] if train.lists.background else ["label", "sft"]
        add("lists", [make_lists, Queries, PolicySettings], reads, **data, lists=train.lists, policy=train.policy)
        code = [grpo, GrpoSettings, *map(type, train.grpo.terms), *scoring]
        add("grpo", code, ["sft", "lists", *others], "summarizer", grpo=train.grpo, dev=dev)
    return stages


def needed(stages: Mapping[str, Planned], name: str) -> list[str]:
    """The stages that `name` reads, directly or not, in the plan's order."""
    found = {each for read in stages[name].reads for each in (read, *needed(stages, read))}
    return [each for each in stages if each in found]


def fits(part: Part, pipeline: PipelineSettings) -> bool:
    """Whether the pipeline has a component that a trained `part` can replace."""
    if part == "reader":
        return bool(_readers(pipeline))
    own = getattr(pipeline, part)
    return isinstance(own, ListwiseSettings | LLMSummarizerSettings) and own.model.kind == "local"


def with_reader[T](settings: T, folder: epath.Path) -> T:
    """The settings with every ranker of kind reader pointed at the model in `folder`."""
    return rewrite(
        settings,
        lambda part: part.model_copy(update={"model": str(folder)}) if isinstance(part, ReaderSettings) else part,
    )


def reader_for_dev(train: TrainSettings) -> ReaderSettings:
    """The reader's settings in the recipe's pipeline, so that the dev score measures it as it will be used."""
    named = _readers((train.dev and train.dev.pipeline, train.policy.shortlist))
    return named[0] if named else ReaderSettings(match_weight=train.reader.match_weight if train.reader else 0)


def with_model(
    pipeline: PipelineSettings, part: Part, folder: epath.Path, train: TrainSettings, own: Mapping[str, Any]
) -> PipelineSettings:
    """The pipeline with the model in `folder` as its `part`, using the options that it was trained with.

    Keys that are set in `own` override those options.
    """
    if part == "reader":
        return with_reader(pipeline, folder)
    learned = train.ranker.reading() if part == "ranker" and train.ranker else train.policy.reading().model_dump()
    old = getattr(pipeline, part)
    values = merge(old.model_dump(exclude_unset=True) | learned, own.get(part) or {})
    model = old.model.model_copy(update={"name": str(folder), "adapter": None})
    return pipeline.model_copy(update={part: type(old).model_validate(values | {"model": model})})


def _readers(value: Any) -> list[ReaderSettings]:
    if isinstance(value, ReaderSettings):
        return [value]
    inner = [each for _, each in value] if isinstance(value, BaseModel) else value if isinstance(value, tuple) else ()
    return [reader for each in inner for reader in _readers(each)]


def _chosen(value: Any) -> Any:
    """The non-default settings that affect the result, so that a later version's new setting changes no digest."""
    if isinstance(value, tuple):
        return list(map(_chosen, value))
    if isinstance(value, OwnPart) or not isinstance(value, BaseModel):
        return value
    fields = type(value).model_fields
    chosen = {key: _chosen(getattr(value, key)) for key in fields if key not in _FREE}
    return {key: each for key, each in chosen.items() if key == "kind" or each != _chosen(fields[key].default)}
