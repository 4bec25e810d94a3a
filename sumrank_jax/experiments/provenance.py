"""The resolved recipe: every setting, with the versions and model revisions that a run had."""

import contextlib
import importlib.metadata
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HFValidationError

from sumrank_jax.experiments.datasets import Dataset
from sumrank_jax.experiments.meter import hardware
from sumrank_jax.experiments.plan import Plan, System
from sumrank_jax.experiments.trees import leaves
from sumrank_jax.experiments.trials import Trials

_PACKAGES = (
    "sumrank-jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "tokenizers", "bm25s", "pyserini", "ir-datasets",
    "ir-measures", "google-jetstream", "transformers", "torch",
)  # fmt: skip
_MODEL_KEYS = ("model", "name", "adapter", "tokenizer")


def describe_system(system: System, trials: Trials | None) -> dict[str, Any]:
    if trials is None:
        return {"depth": system.depth, "rerank": False}
    described = {"depth": system.depth, **trials.settings.model_dump(mode="json", exclude={"fallback"})}
    if system.trained:
        described |= {"stage": system.trained.stage, "train": system.trained.settings.model_dump(mode="json")}
    return described | {
        "fingerprints": {"summarizer": trials.summarizer.fingerprint, "ranker": trials.ranker.fingerprint}
    }


def describe(plan: Plan, datasets: Sequence[Dataset], systems: Mapping[str, Any]) -> dict[str, Any]:
    experiment = plan.settings.model_dump(mode="json") | {"systems": dict(systems)}
    for dataset in datasets:
        experiment["datasets"][dataset.name] |= {"queries": len(dataset.queries), "fingerprint": dataset.fingerprint}
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    models = {value for path, value in leaves(dict(systems)) if path[-1] in _MODEL_KEYS and isinstance(value, str)}
    return {
        "recipe": str(plan.recipe),
        "overrides": list(plan.overrides),
        "hardware": hardware(),
        "versions": versions,
        "revisions": {name: _revision(name) for name in sorted(models)},
        "experiment": experiment,
    }


def _revision(name: str) -> str | None:
    """The hub's commit, as it was downloaded. A folder has none: the fingerprint of its content stands for it."""
    repository, _, revision = name.partition("@")
    try:
        file = huggingface_hub.try_to_load_from_cache(repository, "config.json", revision=revision or None)
    except HFValidationError:
        return None
    return Path(file).parent.name if isinstance(file, str) and not Path(name).is_dir() else None
