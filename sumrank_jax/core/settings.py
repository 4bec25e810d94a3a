"""The base class of every part's settings."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Typed, frozen settings in which an unknown key is an error.

    Alternatives (summarizers, rankers, model back ends) are told apart by a `kind` field, and have a `build()`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
