"""The resolved recipe: every setting, with the commits, versions and model revisions that a run had."""

import contextlib
import importlib.metadata
import platform
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HFValidationError

from sumrank_jax.core.code import code_of
from sumrank_jax.experiments.datasets import Dataset
from sumrank_jax.experiments.meter import hardware
from sumrank_jax.experiments.plan import Plan, System
from sumrank_jax.experiments.system_runner import SystemRunner
from sumrank_jax.experiments.trees import leaves

_PACKAGES = (
    "sumrank-jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "tokenizers", "bm25s", "pyserini", "ir-datasets",
    "ir-measures", "google-jetstream", "transformers", "torch",
)  # fmt: skip
_MODEL_KEYS = ("model", "name", "adapter", "tokenizer")


def describe_system(system: System, runner: SystemRunner | None) -> dict[str, Any]:
    if runner is None:
        return {"depth": system.depth, "rerank": False}
    described = {"depth": system.depth, **runner.settings.model_dump(mode="json", exclude={"fallback"})}
    if system.trained:
        described |= {"stage": system.trained.stage, "train": system.trained.settings.model_dump(mode="json")}
        described |= {"training code": system.trained.code, "model-labelled": system.trained.settings.model_labelled}
    fingerprints = {"summarizer": runner.summarizer.fingerprint, "ranker": runner.ranker.fingerprint}
    return described | {"fingerprints": fingerprints, "code": code_of(runner.settings)}


def commits() -> dict[str, Any]:
    """Of SumRank's checkout, and of the current folder's, where a user's recipe and parts are. None outside git."""
    package = Path(__file__).parents[1]
    is_checkout = _git(package, "ls-files", "__init__.py")  # an installed copy may lie within the user's repository
    return {"sumrank-jax": _commit(package) if is_checkout else None, "current folder": _commit(Path.cwd())}


def describe(plan: Plan, datasets: Sequence[Dataset], systems: Mapping[str, Any], commits: Any) -> dict[str, Any]:
    experiment = plan.settings.model_dump(mode="json") | {"systems": dict(systems)}
    for dataset in datasets:
        experiment["datasets"][dataset.name] |= {"queries": len(dataset.queries), "fingerprint": dataset.fingerprint}
        experiment["datasets"][dataset.name]["model-labelled"] = dataset.model_labelled
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    models = {value for path, value in leaves(dict(systems)) if path[-1] in _MODEL_KEYS and isinstance(value, str)}
    return {
        "recipe": str(plan.recipe),
        "overrides": list(plan.overrides),
        "hardware": hardware(),
        "commits": commits,
        "versions": versions,
        "revisions": {name: _revision(name) for name in sorted(models)},
        "experiment": experiment,
    }


def _commit(folder: Path) -> dict[str, Any] | None:
    """Untracked files, such as this run's output, don't make a tree dirty."""
    if not (commit := _git(folder, "rev-parse", "--verify", "HEAD")):
        return None
    return {"commit": commit, "dirty": bool(_git(folder, "status", "--porcelain", "--untracked-files=no"))}


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return done.stdout.decode(errors="replace").strip()


def _revision(name: str) -> str | None:
    """The hub commit that was downloaded. None for a local folder, which its fingerprint identifies."""
    repository, _, revision = name.partition("@")
    try:
        file = huggingface_hub.try_to_load_from_cache(repository, "config.json", revision=revision or None)
    except HFValidationError:
        return None
    return Path(file).parent.name if isinstance(file, str) and not Path(name).is_dir() else None
