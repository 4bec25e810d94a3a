"""A user's own ranker, summarizer, reward or loss, which a recipe names by import path."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import Discriminator, Tag, field_validator

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings


class OwnPart(Settings, extra="allow"):
    """`kind` is "module:name", and the other keys are its arguments. Validating it imports nothing."""

    kind: str

    @field_validator("kind")
    @classmethod
    def _check_path(cls, kind: str) -> str:
        module, _, name = kind.partition(":")
        if not all(word.isidentifier() for word in f"{module}.{name}".split(".")):
            raise ValueError(f"{kind!r} is no import path: for `Name` in my/file.py, write my.file:Name")
        return kind

    def load(self) -> Callable[..., Any]:
        """The named class or function. The working folder is searched after the installed packages."""
        module, _, name = self.kind.partition(":")
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        except (ImportError, AttributeError, SyntaxError) as error:
            places = f"{os.getcwd()} or the installed packages"
            raise RecipeError(f"{self.kind} can't be imported from {places}: {error}") from error
        if not callable(found):
            raise RecipeError(f"{self.kind} is neither a class nor a function")
        return found

    def instance(self, method: str) -> Any:
        """Call the named class or factory with the arguments. The result must have `method`."""
        made = self._bound(inspect.Signature.bind)()
        if not callable(getattr(made, method, None)):
            raise RecipeError(f"{self.kind} has no method `{method}`")
        return made

    def function(self) -> Callable[..., Any]:
        """The named function with the arguments bound, or an instance of the named class."""
        if inspect.isclass(self.load()):
            return self.instance("__call__")
        return self._bound(inspect.Signature.bind_partial)

    def _bound(self, bind: Callable[..., Any]) -> Callable[..., Any]:
        found, arguments = self.load(), self.model_extra or {}
        try:
            bind(inspect.signature(found), **arguments)
        except TypeError as error:
            raise RecipeError(f"{self.kind}: {error}") from None
        return functools.partial(found, **arguments)


@dataclass(frozen=True, repr=False)
class Built:
    """Wraps a user's ranker or summarizer.

    The part needs its own `fingerprint` only if its output depends on more than its arguments and code, such as a file.
    """

    settings: OwnPart
    part: Any

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.settings, getattr(self.part, "fingerprint", None))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "part"), name)

    def __repr__(self) -> str:
        return self.settings.kind


def _union_tag(part: Any) -> str:
    kind = part.get("kind") if isinstance(part, dict) else getattr(part, "kind", None)
    return "own" if isinstance(kind, str) and ":" in kind else ""


# Tags for a union of built-in and users' settings. The empty tag keeps a built-in's error messages free of it.
BUILT_IN, OWN, BY_OWNER = Tag(""), Tag("own"), Discriminator(_union_tag)
