"""Write a stage's checkpoints, in the background and atomically, and resume from them."""

import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from etils import epath

from sumrank_jax.core.errors import TrainingError
from sumrank_jax.core.files import absolute
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.model.checkpoint import FORMAT_VERSION, STEPS, Checkpoint, by_key
from sumrank_jax.training import hosts
from sumrank_jax.training.trainer import State

# Each of Orbax's threads logs a traceback for a failure that is then raised to us.
logging.getLogger("absl").addFilter(lambda record: "orbax" not in record.pathname)


@dataclass
class Progress:
    """What resuming needs besides the weights and the optimizer. Data order and samples follow from the step."""

    steps: int
    recipe: Mapping[str, Any]  # the settings and input fingerprints that decide the result
    step: int = 0
    best: dict[str, Any] | None = None  # the step and score of the best checkpoint on dev


class Checkpoints:
    """Keeps a stage's last two checkpoints, and the one with the best dev score."""

    def __init__(self, stage: epath.Path, descriptions: Mapping[str, str]) -> None:
        self._folder, self._descriptions = absolute(stage / STEPS), descriptions
        policies = ocp.checkpoint_managers
        best = policies.BestN(get_metric_fn=lambda metrics: metrics["dev"], n=1, keep_checkpoints_without_metrics=False)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(n=2), best]),
            best_fn=lambda metrics: metrics["dev"],
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    @property
    def last(self) -> int | None:
        return self._manager.latest_step()

    def save(self, state: State, progress: Progress, dev: float | None = None) -> None:
        metadata = json.loads(self._descriptions["sumrank.json"]) | {"weights": _digest(state.trained)}
        facts = vars(progress) | {"format_version": FORMAT_VERSION, "updates": int(state.moments.count)}
        arrays = {"weights": state.trained, "mu": state.moments.mu, "nu": state.moments.nu}
        items = ocp.args.Composite(
            progress=ocp.args.JsonSave(facts),
            descriptions=ocp.args.JsonSave({**self._descriptions, "sumrank.json": json.dumps(metadata)}),
            **{name: ocp.args.StandardSave(by_key(module)) for name, module in arrays.items()},
        )
        with self._reported():
            self._manager.wait_until_finished()
            hosts.on_leader(lambda: self._check_room(3 * sum(x.nbytes for x in jax.tree.leaves(state.trained))))
            self._manager.save(progress.step, args=items, metrics=None if dev is None else {"dev": dev}, force=True)

    def check(self) -> None:
        """Raise if a save in the background has failed."""
        with self._reported():
            self._manager.check_for_errors()

    def close(self) -> None:
        with self._reported():
            self._manager.close()

    def _check_room(self, size: int) -> None:
        if os.path.isdir(self._folder) and (free := shutil.disk_usage(self._folder).free) < size:
            raise OSError(f"the disk is full, with {free:,} bytes free for a checkpoint of {size:,}")

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RuntimeError) as error:  # TensorStore reports a full disk as a ValueError
            cause = str(error).partition(" [")[0]
            raise TrainingError(f"saving to {self._folder} failed, and the earlier checkpoints stay: {cause}") from None


def read_progress(checkpoint: Checkpoint, recipe: Mapping[str, Any], chosen: Mapping[str, Any]) -> Progress:
    """The checkpoint's progress, or an error if another recipe made it. `chosen` has the non-default settings."""
    facts = checkpoint.progress
    old, new = facts["recipe"], json.loads(json.dumps(recipe))
    # The checkpoint may be another version's, so a key that only one side has counts only if the user set it.
    old, new = {key: old[key] for key in old if key in new}, _without_later_defaults(new, old, chosen)
    if changes := [
        f"{key}: {old.get(key)} -> {new.get(key)}" for key in sorted(old | new) if old.get(key) != new.get(key)
    ]:
        stage = checkpoint.folder.parent.parent
        raise TrainingError(
            f"{stage} was trained with another recipe ({'; '.join(changes)}): "
            "restore the recipe, choose another --output, or delete that folder"
        )
    return Progress(facts["steps"], recipe, facts["step"], facts["best"])


def _without_later_defaults(new: Any, old: Any, chosen: Any) -> Any:
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    return {
        key: _without_later_defaults(value, old.get(key), chosen.get(key) or {})
        for key, value in new.items()
        if key in old or key in chosen
    }


def restore(checkpoint: Checkpoint, fresh: State) -> State:
    """The saved state, sharded like `fresh`. The arrays of `fresh` are deleted first, to make room."""
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), fresh)
    jax.tree.map(lambda x: x.delete(), fresh)
    trained, mu, nu = (checkpoint.restore(shapes.trained, item) for item in ("weights", "mu", "nu"))
    count = jax.device_put(np.int32(checkpoint.progress["updates"]), shapes.moments.count.sharding)
    return State(trained, optax.ScaleByAdamState(count, mu, nu))


def _digest(module: Any) -> str:
    return fingerprint(np.asarray(_checksums(module)).tolist())


@jax.jit
def _checksums(module: Any) -> jax.Array:
    """Integer sums, which are the same on any mesh."""
    return jnp.stack([jax.lax.bitcast_convert_type(weight, jnp.uint32).sum() for weight in jax.tree.leaves(module)])
