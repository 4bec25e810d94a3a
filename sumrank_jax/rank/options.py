"""Options shared by the summarizers and rankers that use a language model."""

from typing import Any, Self

from pydantic import model_validator

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.generation.base import Ability, LanguageModel
from sumrank_jax.generation.settings import ModelSettings


class Options(Settings):
    """How a part uses its model, whichever model that is."""

    def needs(self) -> dict[Ability, str]:
        """Each ability that the model must have, with the setting that asks for it."""
        return {}

    def check(self, abilities: frozenset[Ability]) -> None:
        for ability, setting in self.needs().items():
            if ability not in abilities:
                raise RecipeError(f"{setting} needs a model that can {ability}, and this back end can't")

    def fingerprint(self, model: LanguageModel, *more: Any) -> str:
        """Options that are None are left out, so that adding an option doesn't invalidate stored results."""
        options = self.model_dump(exclude={"kind", "model"}, exclude_none=True)
        return fingerprint(model.fingerprint, model.context_length, options, *more)


class WithModel(Options):
    """Options together with their model, as in a recipe. Its abilities are checked before anything is downloaded."""

    model: ModelSettings

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        self.check(self.model.abilities)
        return self


def choose_prompt[Prompt: Settings](schema: type[Prompt], model: LanguageModel, given: Prompt | None) -> Prompt:
    """The prompt that `model` was trained with, or else the default one, overridden by the keys that `given` sets."""
    learned = dict(model.metadata.get("prompt") or {})
    if not learned.keys() <= schema.model_fields.keys():  # the model was trained for another job
        learned = {}
    return schema.model_validate(learned | (given.model_dump(exclude_unset=True) if given else {}))
