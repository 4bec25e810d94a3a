"""Walks over nested settings."""

from collections.abc import Callable, Iterator
from typing import Any

from sumrank_jax.core.settings import Settings


def rewrite(value: Any, change: Callable[[Settings], Any]) -> Any:
    """`value` with `change` applied to every Settings in it, innermost first."""
    if isinstance(value, tuple):
        return tuple(rewrite(item, change) for item in value)
    if not isinstance(value, Settings):
        return value
    # Only what changed is set, since a prompt tells the keys that were given from the defaults.
    changed = {name: new for name, old in value if (new := rewrite(old, change)) != old}
    return change(value.model_copy(update=changed))


def leaves(values: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every plain value in nested mappings and lists, with the keys that lead to it."""
    if isinstance(values, dict | list):
        for key, value in values.items() if isinstance(values, dict) else enumerate(values):
            yield from leaves(value, (*path, str(key)))
    else:
        yield path, values


def without(settings: Settings, keys: set[str]) -> dict[str, Any]:
    """The settings' plain values by dotted key, but for those under any of `keys`."""
    values = leaves(settings.model_dump(mode="json"))
    return {".".join(path): value for path, value in values if keys.isdisjoint(path)}
