"""The weights in training, their optimizer state, and the compiled steps that change them."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import DTypeLike
from pydantic import PositiveInt

from sumrank_jax.core.errors import TrainingError
from sumrank_jax.model.decoder import Decoder
from sumrank_jax.model.forward import Weights, forward, target_logprobs
from sumrank_jax.model.loading import Model
from sumrank_jax.model.packing import Batch, Family, Rows, pack
from sumrank_jax.model.precision import storage_dtype
from sumrank_jax.model.runtime import COMPILER_OPTIONS, on_cpu, overlapped, runs_at_once
from sumrank_jax.model.sharding import constrain, shards
from sumrank_jax.model.weights import map_parameters
from sumrank_jax.training.losses import Loss, Terms
from sumrank_jax.training.optimizer import Moments, OptimizerSettings

type PerToken = Sequence[Sequence[np.ndarray]]  # for each prompt, an array for each of its continuations


class StepSettings(OptimizerSettings):
    # These two trade time for memory, and don't change the gradient. Their defaults depend on the device.
    micro_batch_tokens: PositiveInt | None = None  # on each device, at once
    remat: bool | None = None  # recompute each layer in the backward pass

    def tokens_at_once(self, cpu: bool) -> int:
        return self.micro_batch_tokens or (2560 if cpu else 16384)

    def remats(self, cpu: bool, length: int) -> bool:
        return self.remat if self.remat is not None else not cpu or length > 2 * self.tokens_at_once(cpu)


class State(NamedTuple):
    trained: Any  # the decoder, or its adapter
    moments: Moments


class Trainer:
    """Trains a float32 copy of the model's LoRA adapter, or of all its weights if it has none."""

    def __init__(self, model: Model, settings: StepSettings, updates: int) -> None:
        self._start, self._settings, self._updates = replace(model, weights=None), settings, updates  # type: ignore[arg-type]
        decoder, adapter = model.weights
        self._frozen = None if adapter is None else decoder
        with jax.set_mesh(model.mesh):
            trained = _copy(decoder if adapter is None else adapter, jnp.float32)
            count = jax.device_put(np.int32(0), jax.NamedSharding(model.mesh, jax.P()))
            self.state = State(trained, optax.ScaleByAdamState(count, zeros_like(trained), zeros_like(trained)))
        self.tokens = 0  # trained on so far by this process, counting a shared prefix once

    @property
    def weights(self) -> Weights:
        return _weights(self.state.trained, self._frozen)

    def snapshot(self, dtype: DTypeLike | None = None) -> Model:
        """A copy of the current model, by default in inference's dtype. A frozen base is shared, not copied."""
        with jax.set_mesh(self._start.mesh):
            dtype = jnp.float32 if self._frozen is not None else dtype or storage_dtype(self._start.precision)
            return replace(self._start, weights=_weights(_copy(self.state.trained, dtype), self._frozen))

    def logprobs(self, weights: Weights, families: Sequence[Family], temperature: float) -> PerToken:
        found: list[Any] = [None] * len(families)
        for batch in self._batches(families):
            with jax.set_mesh(self._start.mesh):
                values = np.asarray(_logprobs(weights, batch.rows, temperature))
            for place in batch.places:
                found[place.family] = [values[place.row, span] for span in place.continuations]
        return found

    def gradients(self, loss: Loss, families: Sequence[Family], **columns: PerToken) -> tuple[Any, dict[str, float]]:
        """The gradient and the terms of `loss`.

        It gets each of `columns` as an array shaped like the log-probabilities.
        """
        mesh, batches = self._start.mesh, list(self._batches(families))

        def run(share: Sequence[Batch]) -> tuple[Any, list[Terms]]:
            with jax.set_mesh(mesh):
                total, terms = zeros_like(self.state.trained), []
                for batch in share:
                    arrays = {name: _lay_out(values, batch) for name, values in columns.items()}
                    remat = self._settings.remats(on_cpu(), batch.rows.tokens.shape[1])
                    total, part = accumulate(total, self.state.trained, self._frozen, batch.rows, arrays, loss, remat)
                    terms.append(part)
            return total, terms

        count = min(runs_at_once(mesh.size), len(batches))
        totals, terms = zip(*overlapped(run, [batches[i::count] for i in range(count)], mesh.size), strict=True)
        total, parts = functools.reduce(_add, totals), jax.device_get([part for share in terms for part in share])
        self.tokens += sum(batch.tokens for batch in batches)
        return total, {name: sum(float(part[name]) for part in parts) for name in parts[0]}

    def update(self, loss: Loss, families: Sequence[Family], **columns: PerToken) -> dict[str, float]:
        gradients, terms = self.gradients(loss, families, **columns)
        rate = self._settings.rate(int(self.state.moments.count), self._updates)
        with jax.set_mesh(self._start.mesh):
            self.state, norm = apply(self.state, gradients, rate, self._settings)
        if not (math.isfinite(terms["loss"]) and math.isfinite(norm)):
            raise TrainingError(f"the loss is {terms['loss']} and its gradient's norm {norm}: lower the learning rate")
        return terms | {"gradient_norm": float(norm), "learning_rate": rate}

    def _batches(self, families: Sequence[Family]) -> Iterator[Batch]:
        rows = shards("batch", self._start.mesh)
        return pack(families, self._settings.tokens_at_once(on_cpu()) * rows, rows)


@functools.partial(
    jax.jit, static_argnames=("loss", "remat"), donate_argnames="total", compiler_options=COMPILER_OPTIONS
)
def accumulate(
    total: Any, trained: Any, frozen: Decoder | None, rows: Rows, columns: Mapping[str, Array], loss: Loss, remat: bool
) -> tuple[Any, Terms]:
    def objective(trained: Any) -> tuple[Array, Terms]:
        weights = _weights(trained, frozen)
        hidden, _ = forward(weights, rows, remat=remat)
        terms = loss(target_logprobs(weights.decoder, hidden, rows, loss.temperature), **columns)
        return terms["loss"], terms

    gradients, terms = jax.grad(objective, has_aux=True)(trained)
    return _sharded(jax.tree.map(jnp.add, total, gradients)), terms


@functools.partial(jax.jit, static_argnames="settings", donate_argnames="state")
def apply(state: State, gradients: Any, rate: Array, settings: OptimizerSettings) -> tuple[State, Array]:
    trained, (count, mu, nu) = settings.apply(state.trained, state.moments, gradients, rate)
    return State(_sharded(trained), optax.ScaleByAdamState(count, _sharded(mu), _sharded(nu))), optax.tree.norm(
        gradients
    )


@functools.partial(jax.jit, donate_argnames="total")
def _add(total: Any, gradients: Any) -> Any:
    return optax.tree.add(total, gradients)


@jax.jit
def zeros_like(module: Any) -> Any:
    return _sharded(optax.tree.zeros_like(module))


@functools.partial(jax.jit, static_argnames="dtype")
def _copy(module: Any, dtype: DTypeLike) -> Any:
    return _sharded(jax.tree.map(lambda weight: jnp.array(weight, dtype, copy=True), module))


@jax.jit
def _logprobs(weights: Weights, rows: Rows, temperature: float) -> Array:
    return constrain(target_logprobs(weights.decoder, forward(weights, rows)[0], rows, temperature))


def _sharded(module: Any) -> Any:
    return map_parameters(lambda weight: constrain(weight.get_value(), *weight.axes), module)


def _weights(trained: Any, frozen: Decoder | None) -> Weights:
    return Weights(trained) if frozen is None else Weights(frozen, trained)


def _lay_out(values: PerToken, batch: Batch) -> np.ndarray:
    array = np.zeros(batch.rows.targets.shape, np.float32)
    for place in batch.places:
        for span, value in zip(place.continuations, values[place.family], strict=True):
            array[place.row, span] = value
    return array
