"""Recipes: YAML files, found by name or path, that extend each other and take `key=value` overrides."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etils import epath
from pydantic import BaseModel, ValidationError

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.yaml_text import parse_yaml

# The top level of a recipe is the pipeline. These sections belong to the commands of the same name.
SECTIONS = ("train", "serve", "experiment")

_PACKAGE = Path(__file__).parents[1]
# The wheel holds configs/ inside the package; a checkout has it alongside.
BUILT_IN = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def recipe_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def load_recipe[T: BaseModel](
    schema: type[T], recipe: epath.PathLike, overrides: Sequence[str] = (), section: str | None = None
) -> T:
    """The recipe's pipeline, or one of its SECTIONS, as `schema`. Override keys start at the recipe's top level."""
    values = read_recipe(recipe, overrides)
    if section is None:
        return validate(
            schema, {key: value for key, value in values.items() if key not in SECTIONS}, f"recipe {recipe}"
        )
    return validate(schema, values.get(section) or {}, f"recipe {recipe}", prefix=section)


def read_recipe(recipe: epath.PathLike, overrides: Sequence[str] = ()) -> dict[str, Any]:
    values = _read(_find(recipe), ())
    for override in overrides:
        values = merge(values, _parse_override(override))
    return values


def validate[T: BaseModel](schema: type[T], values: Mapping[str, Any], source: str, prefix: str = "") -> T:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(filter(None, [prefix, *_keys(values, problem["loc"])]))
            cause = "unknown setting" if problem["type"] == "extra_forbidden" else problem["msg"]
            problems.append(": ".join(filter(None, [key, cause.removeprefix("Value error, ")])))
        raise RecipeError(f"{source}: {'; '.join(problems)}") from None


def merge(base: Any, changes: Any) -> Any:
    """Merge `changes` into `base`. A part whose `kind` changes is replaced, as its old keys don't apply."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if "kind" in base and changes.get("kind", base["kind"]) != base["kind"]:
        return changes
    return base | {key: merge(base.get(key), value) for key, value in changes.items()}


def nested(key: str, value: Any) -> Any:
    """`nested("a.b", 1)` is `{"a": {"b": 1}}`."""
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


def _find(recipe: epath.PathLike, beside: epath.Path | None = None) -> epath.Path:
    if recipe in recipe_names():
        return epath.Path(BUILT_IN / f"{recipe}.yaml")
    path = epath.Path(recipe) if beside is None else beside.parent / recipe
    if not path.exists() or path.is_dir():
        raise RecipeError(f"no recipe {str(recipe)!r}: give a YAML file or one of {', '.join(recipe_names())}")
    return path


def _read(path: epath.Path, children: tuple[epath.Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise RecipeError(f"{path}: the recipe extends itself")
    values = parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(values, dict):
        raise RecipeError(f"{path}: a recipe is a mapping of settings")
    if parent := values.pop("extends", None):
        return merge(_read(_find(str(parent), beside=path), (*children, path.resolve())), values)
    return values


def _parse_override(override: str) -> Any:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise RecipeError(f"--set {override}: expected key=value")
    return nested(key, parse_yaml(text, f"--set {key}"))


def _keys(values: Any, location: Sequence[str | int]) -> list[str]:
    """An error's location as the user's keys, without the union tags that pydantic adds."""
    keys = []
    for depth, key in enumerate(location, 1):
        if (isinstance(values, Mapping) and key in values) or (isinstance(values, list) and isinstance(key, int)):
            values = values[key]  # type: ignore[index]
        elif depth < len(location) or (isinstance(values, Mapping) and values.get("kind") == key):
            continue
        keys.append(str(key))
    return keys
