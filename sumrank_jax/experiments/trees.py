"""Walks over nested settings."""

from collections.abc import Iterator
from typing import Any

from sumrank_jax.core.settings import Settings


def leaves(values: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every plain value in nested mappings and lists, with the keys that lead to it."""
    if isinstance(values, dict | list):
        for key, value in values.items() if isinstance(values, dict) else enumerate(values):
            yield from leaves(value, (*path, str(key)))
    else:
        yield path, values


def without(settings: Settings, keys: set[str]) -> dict[str, Any]:
    """The settings' plain values by dotted key, except those under any of `keys`."""
    values = leaves(settings.model_dump(mode="json"))
    return {".".join(path): value for path, value in values if keys.isdisjoint(path)}
