"""The base class of every part's settings."""

from collections.abc import Callable, Set
from typing import Any

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer


class Settings(BaseModel):
    """Typed, frozen settings in which an unknown key is an error.

    Alternatives (summarizers, rankers, model back ends) are told apart by a `kind` field, and have a `build()`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_serializer(mode="wrap")
    def _sort_sets(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A set's own order differs from one process to the next, and so would every fingerprint of it."""
        values = dump(self)
        return values | {key: sorted(values[key]) for key, value in self if isinstance(value, Set) and key in values}


def rewrite(value: Any, change: Callable[[Settings], Any]) -> Any:
    """`value` with `change` applied to every Settings in it, innermost first."""
    if isinstance(value, tuple):
        return tuple(rewrite(item, change) for item in value)
    if not isinstance(value, Settings):
        return value
    # Set only what changed, since prompts treat explicitly set keys differently from defaults.
    changed = {name: new for name, old in value if (new := rewrite(old, change)) != old}
    return change(value.model_copy(update=changed))
