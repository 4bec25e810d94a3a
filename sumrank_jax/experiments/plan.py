"""From a recipe to the list of systems to run. Every setting is checked here, before any work."""

import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from etils import epath

from sumrank_jax.core.code import code_of
from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.own import OwnPart
from sumrank_jax.core.recipes import SECTIONS, load_recipe, merge, nested, read_recipe, validate
from sumrank_jax.core.settings import Settings, rewrite
from sumrank_jax.experiments.settings import ExperimentSettings, SystemSettings
from sumrank_jax.experiments.trained import Trained
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.rank.listwise import ListwiseSettings
from sumrank_jax.summarize.llm import LLMSummarizerSettings


@dataclass(frozen=True)
class System:
    """One configuration to run: a recipe's system at one point of its sweep, with one depth and one seed."""

    name: str
    row: str  # its name without the seed
    family: str  # its name in the recipe
    depth: int
    pipeline: PipelineSettings | None  # None leaves the first stage's order
    trained: Trained | None = None


@dataclass(frozen=True)
class Plan:
    recipe: epath.PathLike
    overrides: Sequence[str]
    settings: ExperimentSettings

    @staticmethod
    def load(recipe: epath.PathLike, overrides: Sequence[str] = ()) -> "Plan":
        if not read_recipe(recipe, overrides).get("experiment"):
            raise RecipeError(f"recipe {recipe} has no `experiment` section: tiny-experiment is an example")
        return Plan(recipe, overrides, load_recipe(ExperimentSettings, recipe, overrides, "experiment"))

    def systems(self) -> list[System]:
        depths, systems = sorted(set(self.settings.depths)), list[System]()
        for family, system in self.settings.systems.items():
            variants = list(self._variants(family, system))
            for (labels, seed, pipeline, trained), depth in itertools.product(variants, depths):
                at_depth = [f"depth {depth}"] * (len(depths) > 1)
                name, row = _name(family, labels + seed + at_depth), _name(family, labels + at_depth)
                if any(name == other.name or (row == other.row and family != other.family) for other in systems):
                    raise RecipeError(f"recipe {self.recipe}: two systems are named {name!r}")
                systems.append(System(name, row, family, depth, pipeline, trained))
        names = dict.fromkeys(name for system in systems for name in (system.family, system.row))
        if (baseline := self.settings.baseline) is not None and baseline not in names:
            known = ", ".join(names)
            raise RecipeError(f"recipe {self.recipe}: the baseline {baseline!r} is none of the systems: {known}")
        return systems

    def changes(self) -> list[str]:
        """The settings that differ from those of the paper's recipe."""
        if (paper := self.settings.paper) is None or paper.recipe is None:
            return []
        return list(_changes(read_recipe(paper.recipe), self._read(None)))

    def _variants(
        self, family: str, system: SystemSettings
    ) -> Iterator[tuple[list[str], list[str], PipelineSettings | None, Trained | None]]:
        """Each variant as (sweep labels, seed label, pipeline, training)."""
        if not system.rerank:
            yield [], [], None, None
            return
        for point in itertools.product(*system.sweep.values()):
            swept = dict(zip(system.sweep, point, strict=True))
            pipeline, trained = self._resolve(f"recipe {self.recipe}, system {family!r}", system, swept)
            labels = [f"{key.rpartition('.')[2]} {_text(value)}" for key, value in swept.items()]
            seeded = {
                seed: (rewrite(pipeline, functools.partial(_seeded, seed)), trained and trained.seeded(seed))
                for seed in self.settings.seeds or ()
            }
            first, *others = list(seeded.values()) or [(pipeline, trained)]
            if all(other == first for other in others):  # nothing in it is random
                yield labels, [], *first
            else:
                yield from ((labels, [f"seed {seed}"], *each) for seed, each in seeded.items())

    def _resolve(
        self, source: str, system: SystemSettings, swept: dict[str, Any]
    ) -> tuple[PipelineSettings, Trained | None]:
        values = {key: value for key, value in self._read(system.recipe).items() if key not in SECTIONS}
        values, own = merge(values, system.model_extra), system.model_extra or {}
        if system.trained is not None:
            train = self._read(system.trained.recipe or system.recipe).get("train") or {}
            values["train"] = merge(train, system.trained.changes)
        for key, value in swept.items():
            values, own = merge(values, nested(key, value)), merge(own, nested(key, value))
        if system.trained is None:
            return _pipeline(values, source), None
        train, pipeline = values.pop("train"), _pipeline(values, source)
        return pipeline, Trained.check(train, system.trained.stage, pipeline, source, own)

    def _read(self, recipe: str | None) -> dict[str, Any]:
        """Overrides apply to every recipe that a system names, so that a server's address need be given only once."""
        return read_recipe(recipe or self.recipe, self.overrides)


def _pipeline(values: dict[str, Any], source: str) -> PipelineSettings:
    pipeline = validate(PipelineSettings, values, source)
    code_of(pipeline)  # import and digest a user's parts now, since their files may be edited during a long run
    return pipeline


def _name(family: str, labels: Sequence[str]) -> str:
    return f"{family} ({', '.join(labels)})" if labels else family


def _changes(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(new, dict) and isinstance(old, dict | None):
        for key in (old or {}) | new:
            yield from _changes((old or {}).get(key), new.get(key), (*path, str(key)))
    elif old != new:
        yield f"{'.'.join(path)}: {'dropped' if new is None else f'{_text(old)} -> {_text(new)}'}"


def _seeded(seed: int, part: Settings) -> Settings:
    samples = isinstance(part, LLMSummarizerSettings) and part.temperature > 0
    shuffles = isinstance(part, ListwiseSettings) and part.passes > 1
    takes_one = isinstance(part, OwnPart) and "seed" in (part.model_extra or {})
    return part.model_copy(update={"seed": seed}) if samples or shuffles or takes_one else part


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
