"""The model of a recipe that a JetStream server hosts, and the port on which that recipe's clients expect it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from etils import epath

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.recipes import load_recipe, merge, read_recipe, validate
from sumrank_jax.generation.local import LocalSettings
from sumrank_jax.generation.remote_settings import JetStreamSettings
from sumrank_jax.serving.settings import JetStreamServerSettings, ServeSettings

DEFAULT_PORT = 9000


@dataclass(frozen=True)
class Hosted:
    model: LocalSettings
    settings: JetStreamServerSettings
    context_length: int | None
    port: int

    @staticmethod
    def load(recipe: epath.PathLike, overrides: Sequence[str] = ()) -> "Hosted":
        settings = load_recipe(ServeSettings, recipe, overrides, "serve").jetstream
        origin, context_length, port = f"recipe {recipe}", settings.context_length, DEFAULT_PORT
        entry = _find(read_recipe(recipe, overrides), settings.source)
        if entry.get("kind") == "jetstream":
            client = validate(JetStreamSettings, entry, origin, settings.source)
            port = urlsplit(f"//{client.addresses[0]}").port or port
            context_length = context_length or client.context_length
        if entry.get("kind", "local") != "local":
            entry = {"name": entry.get("name")}
        if settings.model.get("name", entry.get("name")) != entry.get("name"):
            entry.pop("adapter", None)  # it belongs to the other model
        if not (values := merge(entry, settings.model)).get("name"):
            raise RecipeError(
                f"{origin} has no language model at {settings.source}: "
                "set serve.jetstream.source to where it has one, or serve.jetstream.model.name"
            )
        model = validate(LocalSettings, {"mesh": {"tensor": -1}} | values, origin, "serve.jetstream.model")
        return Hosted(model, settings, context_length, port)


def _find(values: Any, path: str) -> dict[str, Any]:
    for key in path.split("."):
        if isinstance(values, list):
            values = {str(position): value for position, value in enumerate(values)}
        values = values.get(key) if isinstance(values, dict) else None
    return values if isinstance(values, dict) else {}
