"""Train a reader: a cross-encoder learns which sentences of a block are the evidence."""

import functools
import itertools
import json
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
from etils import epath
from jax import Array
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from sumrank_jax.core.errors import TrainingError
from sumrank_jax.core.files import absolute
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.model import hub, runtime
from sumrank_jax.model.buckets import bucket
from sumrank_jax.model.checkpoint import stage_or_whole
from sumrank_jax.model.encoder import Classifier, EncoderModel, load_encoder, one_device
from sumrank_jax.model.encoder_batches import pad
from sumrank_jax.model.precision import FloatPrecision
from sumrank_jax.model.reader import MARK, Reader, ReaderAdapter, is_reader, load_parts, merge
from sumrank_jax.model.weights import fill, place, random_reader
from sumrank_jax.training import hosts
from sumrank_jax.training.loop import DevScore, LoopSettings, Report, Stage, Start, Step, Turn, train
from sumrank_jax.training.losses import Terms
from sumrank_jax.training.marked_blocks import MarkedBlocks, MarkingSettings
from sumrank_jax.training.reader_loss import ReaderLoss, Targets
from sumrank_jax.training.trainer import State, StepSettings, apply
from sumrank_jax.training.variations import near_echo, restyled, varied

_QUERIES_AT_ONCE = 16
_MAX_TOKENS = 256  # of a row in training; a block of ordinary text is far shorter


class ReaderLoop(LoopSettings):
    batch_size: PositiveInt = 8
    learning_rate: PositiveFloat = 5e-4
    schedule: Literal["constant", "cosine"] = "cosine"
    warmup: float = Field(0.05, ge=0, lt=1)


class ReaderTraining(MarkingSettings):
    model: str = "cross-encoder/ms-marco-MiniLM-L6-v2"  # a cross-encoder, or a reader to train further
    dtype: FloatPrecision = "auto"
    rank: PositiveInt = 16  # of LoRA, for a new reader
    alpha: PositiveFloat = 32
    match_weight: NonNegativeFloat = 6.0  # should equal that of the recipe that will use the reader
    rank_weight: NonNegativeFloat = 1.0
    anchor_weight: NonNegativeFloat = 0.03
    vary: bool = True  # augment the data: restyle queries and text, and insert distractors
    sft: ReaderLoop = ReaderLoop()

    def marking(self) -> MarkingSettings:
        return MarkingSettings(**{name: getattr(self, name) for name in MarkingSettings.model_fields})


class Example(NamedTuple):
    inputs: tuple[Any, ...]
    targets: Targets


class ReaderLearner:
    """Data-parallel training.

    A reader is small, so each host holds it on one device and takes a share of the queries.
    """

    def __init__(self, base: EncoderModel[Classifier], adapter: ReaderAdapter, settings: StepSettings, updates: int):
        self.base, self._settings, self._updates, self.tokens = base, settings, updates, 0
        mesh = jax.sharding.Mesh(np.array([jax.local_devices(p)[0] for p in range(jax.process_count())]), "hosts")
        state = jax.device_get(State(adapter, optax.scale_by_adam().init(adapter)))
        self.state = jax.device_put(state, jax.NamedSharding(mesh, jax.P()))

    def snapshot(self) -> EncoderModel[Reader]:
        return EncoderModel(merge(self.base.network, self._adapter()), self.base.tokenizer, "in training")

    def update(self, loss: ReaderLoss, examples: Sequence[Example]) -> dict[str, float]:
        adapter = self._adapter()

        def run(share: Sequence[Sequence[Example]]) -> list[Any]:
            gradient = functools.partial(_gradient, adapter, self.base.network, loss)
            return jax.device_get(list(runtime.overlapped(gradient, map(_stacked, share))))

        # A CPU is fastest with one query at a time, and an accelerator with many.
        size = 1 if runtime.on_cpu() else min(_QUERIES_AT_ONCE, math.ceil(len(examples) / jax.process_count()))
        sums = hosts.share(run, list(itertools.batched(examples, size)))
        gradients, terms = jax.tree.map(lambda *parts: sum(parts) / len(examples), *sums)
        rate = self._settings.rate(int(self.state.moments.count), self._updates)
        self.state, norm = apply(self.state, gradients, rate, self._settings)
        if not math.isfinite(norm):
            raise TrainingError(f"the loss is {terms['loss']} and its gradient's norm {norm}: lower the learning rate")
        self.tokens += sum(int(example.inputs[-1].sum()) for example in examples)
        return {name: float(term) for name, term in terms.items()} | {
            "gradient_norm": float(norm),
            "learning_rate": rate,
        }

    def _adapter(self) -> ReaderAdapter:
        return jax.tree.map(lambda weight: weight.addressable_data(0), self.state.trained)


def train_reader(
    folder: epath.Path,
    settings: ReaderTraining,
    records: Sequence[MarkedBlocks],
    made_by: str,
    metadata: Mapping[str, Any],
    dev: DevScore[ReaderLearner] | None,
    seed: int,
) -> None:
    loss = ReaderLoss(settings.rank_weight, settings.anchor_weight)

    def begin(learner: ReaderLearner) -> Step:
        def step(turn: Turn) -> Report:
            generators = (random.Random(f"{seed} {turn.epoch} {index}") for index in turn.indices)
            examples = [
                example(records[index], learner.base, settings, generator)
                for index, generator in zip(turn.indices, generators, strict=True)
            ]
            return Report(learner.update(loss, examples))

        return step

    inputs = settings.model_dump(include={"match_weight", "rank_weight", "anchor_weight", "vary"}) | {"data": made_by}
    train(Stage(folder, settings.sft, len(records), seed, inputs, begin, dev), lambda: _start(settings, metadata, seed))


def example(
    record: MarkedBlocks, base: EncoderModel[Any], settings: ReaderTraining, generator: random.Random
) -> Example:
    labelled = iter(zip(record.sentences, record.marked, strict=True))
    blocks = [list(itertools.islice(labelled, size)) for size in record.sizes]
    count = 1 + settings.other_blocks + settings.negatives
    query, anchored = record.query, np.arange(count) < len(blocks)
    if settings.vary:
        query = varied(query, generator)
        for block in blocks:
            texts = restyled([sentence for sentence, _ in block], generator)
            block[:] = [(f" {text}", mark) for text, (_, mark) in zip(texts, block, strict=True)]
        if len(blocks) > 1 and (echo := near_echo(query, generator)):
            echoing = generator.randrange(1, len(blocks))
            blocks[echoing].insert(generator.randrange(len(blocks[echoing])), (f" {echo} ", 0))
            anchored[echoing] = False  # the base model is fooled by the distractor, so don't anchor to it
    rows = base.tokenizer.pairs([(query, [sentence for sentence, _ in block]) for block in blocks])
    longest = max(len(row.tokens) for row in rows)
    length = min(bucket(longest, 32), max(_MAX_TOKENS, bucket(len(rows[0].tokens), 256)), base.tokenizer.max_tokens)
    candidate, marked = np.zeros((2, count, length), bool)
    for index, (row, block) in enumerate(zip(rows[: record.relevant], blocks, strict=False)):
        for (start, end), (_, is_evidence) in zip(itertools.pairwise(row.pieces), block, strict=True):
            candidate[index, start:end], marked[index, start:end] = True, is_evidence
    if not marked.any():  # the evidence was truncated away, so make the evidence loss zero
        marked = candidate
    negative = (record.relevant <= np.arange(count)) & (np.arange(count) < len(blocks))
    offset = settings.match_weight * np.pad(np.float32(record.shares), (0, count - len(blocks)))
    inputs = pad([row._replace(tokens=row.tokens[:length]) for row in rows], (count, length))
    return Example(inputs, Targets(candidate, marked, negative, offset, anchored))


def _stacked(examples: Sequence[Example]) -> Example:
    """With a leading axis, and rows of one length."""
    length = max(example.inputs[0].shape[1] for example in examples)
    length = length if runtime.on_cpu() else bucket(length, _MAX_TOKENS)

    def stack(*arrays: np.ndarray) -> np.ndarray:
        return np.stack([x if x.ndim == 1 else np.pad(x, ((0, 0), (0, length - x.shape[1]))) for x in arrays])

    return jax.tree.map(stack, *examples)


@functools.partial(jax.jit, static_argnames="loss", compiler_options=runtime.COMPILER_OPTIONS)
def _gradient(adapter: ReaderAdapter, base: Classifier, loss: ReaderLoss, examples: Example) -> tuple[Any, Terms]:
    """Summed over the examples."""
    shape = examples.inputs[0].shape
    rows = [each.reshape(-1, shape[-1]) for each in examples.inputs]

    def objective(adapter: ReaderAdapter) -> tuple[Array, Terms]:
        logits, before = Reader(base, adapter)(*rows).reshape(shape), base(*rows).reshape(shape[:2])
        terms = jax.tree.map(lambda term: term.sum(), jax.vmap(loss)(logits, before, examples.targets))
        return terms["loss"], terms

    return jax.grad(objective, has_aux=True)(adapter)


def _start(settings: ReaderTraining, metadata: Mapping[str, Any], seed: int) -> Start[ReaderLearner]:
    name = stage_or_whole(settings.model, "reader")
    if is_reader(name):
        base, adapter = load_parts(name, settings.dtype)
        identity, name = hub.folder_fingerprint(hub.locate(name)), hub.adapter_base(hub.locate(name)) or name
    else:
        base = load_encoder(Classifier, name, settings.dtype, exact=True)
        shapes = place(ReaderAdapter(base.network, settings.rank, settings.alpha), "float32", one_device())
        adapter, identity = fill(shapes, random_reader(seed)), fingerprint(settings.rank, settings.alpha)
    config = adapter.to_peft(str(absolute(name)) if epath.Path(name).is_dir() else name)
    texts = {"adapter_config.json": json.dumps(config, indent=2), "sumrank.json": json.dumps({MARK: True, **metadata})}
    learner: Callable[[StepSettings, int], ReaderLearner] = functools.partial(ReaderLearner, base, adapter)
    return Start(fingerprint(base.fingerprint, identity), texts, learner)
