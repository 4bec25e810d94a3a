"""Prompt templates that insert user text literally, and truncation of prompts to a model's context."""

import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from etils import epath
from pydantic import model_validator

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.settings import Settings
from sumrank_jax.model.tokenizer import Tokenizer


class Template(Settings):
    """A prompt with `{name}` fields. `template_file` can replace `template`, and is read during validation."""

    required: ClassVar[tuple[str, ...]] = ()

    template: str
    system: str | None = None
    chat: bool = True  # false: the template is the whole prompt, with the model's control tokens written out

    @model_validator(mode="before")
    @classmethod
    def _read_file(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and "template_file" in values):
            return values
        values = dict(values)
        path = epath.Path(str(values.pop("template_file")))
        try:
            with path.open("rb") as file:
                text = file.read().decode("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ValueError(f"template_file {path}: {error}") from None
        return values | {"template": text.replace("\r\n", "\n")}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if missing := [f"{{{name}}}" for name in self.required if f"{{{name}}}" not in self.template]:
            raise ValueError(f"the template lacks {' and '.join(missing)}")
        if self.system is not None and not self.chat:
            raise ValueError("with chat: false, write the system message into the template")
        return self

    def encode(self, tokenizer: Tokenizer, **fields: str) -> list[int]:
        """The prompt's tokens. Fields are filled in one pass, so a `{query}` inside a document stays as it is."""
        field = re.compile(f"{{({'|'.join(fields)})}}")
        if not self.chat:
            return tokenizer.encode_layout(field.sub(lambda match: f"\0{match[1]}\0", self.template), fields)
        return tokenizer.chat(field.sub(lambda match: fields[match[1]], self.template), self.system)


def fit(
    tokenizer: Tokenizer,
    encode: Callable[[list[str]], list[int]],
    texts: Sequence[str],
    budget: int,
    room: int,
    shorten: Callable[[str, int], str] | None = None,
) -> tuple[list[int], list[str]]:
    """A prompt of at most `room` tokens, and the `texts` as it holds them, each cut to at most `budget` tokens.

    If the prompt is still too long, the longest texts are cut further. The template is never cut.
    """
    budget = min(budget, room)
    while budget > 0:
        kept = [(shorten or tokenizer.truncate)(text, budget) for text in texts]
        tokens = encode(kept)
        if len(tokens) <= room:
            return tokens, kept
        lengths = np.array([len(encoded) for encoded in tokenizer.encode_batch(kept)])
        total_by_budget = np.minimum.outer(np.arange(budget), lengths).sum(axis=1)
        budget = int(np.count_nonzero(total_by_budget <= lengths.sum() - (len(tokens) - room))) - 1
    raise InputError(f"the query and the prompt's template leave no room for text in {room} tokens of context")
