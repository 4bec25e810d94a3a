"""The listwise prompt and its answer, `[5] > [1] > ...`: one format for ranking and for training a ranker."""

import itertools
import re
import string
from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import PositiveInt

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.generation.base import Tokens
from sumrank_jax.model.packing import common_length
from sumrank_jax.model.tokenizer import Tokenizer
from sumrank_jax.rank.template import Template, fit

TEMPLATE = """\
Below are {count} passages, each after its identifier in square brackets. Order them by how well they answer the query.

Query: {query}

{passages}

Query: {query}

List all {count} identifiers, the most relevant first, in the form [] > [] > []. Write nothing else."""

_LIKE_IDENTIFIER = re.compile(r"\[( ?(?:\d+|[A-Z]) ?)\]")


class ListwisePromptSettings(Template):
    required: ClassVar = ("query", "passages")

    template: str = TEMPLATE
    passage_tokens: PositiveInt = 300
    identifiers: Literal["numbers", "letters"] = "numbers"  # letters are one token each, and stop at 26
    # An identifier placed after its passage can attend to it, so a small model only has to point at the best one.
    identifier_place: Literal["before", "after"] = "before"


class ListwisePrompt:
    """Prompts and answers for lists of up to `size` passages, which together fit `context_length`."""

    def __init__(self, settings: ListwisePromptSettings, tokenizer: Tokenizer, context_length: int, size: int) -> None:
        self.settings, self._tokenizer, self._context_length = settings, tokenizer, context_length
        letters = settings.identifiers == "letters"
        if letters and size > len(string.ascii_uppercase):
            raise RecipeError(f"letters can't identify a window of {size} passages")
        self._names = [string.ascii_uppercase[i] if letters else str(i + 1) for i in range(size)]
        self._name_pattern = "[A-Z]" if letters else "[0-9]+"
        # Identifiers are tokenized with their brackets, as the model would write them: Qwen has one token for "[A".
        self._first = tokenizer.encode_batch([f"[{name}]" for name in self._names])
        self._later = tokenizer.encode_batch([f" > [{name}]" for name in self._names])
        self.opening = self._first[0][: common_length(min(self._first), max(self._first))]  # the prefix of every answer

    def encode(self, query: str, passages: Sequence[str]) -> list[int]:
        def encode(texts: list[str]) -> list[int]:
            line = "[{0}] {1}" if self.settings.identifier_place == "before" else "{1} [{0}]"
            lines = "\n".join(line.format(name, _plain(text)) for name, text in zip(self._names, texts, strict=False))
            return self.settings.encode(self._tokenizer, query=_plain(query), passages=lines, count=str(len(texts)))

        room = self._context_length - self.answer_tokens(len(passages))
        return fit(self._tokenizer, encode, passages, self.settings.passage_tokens, room)[0]

    def answer(self, order: Sequence[int]) -> list[int]:
        """The tokens that state `order`, without a stop token."""
        entries = (self._later[position] if rank else self._first[position] for rank, position in enumerate(order))
        return [token for entry in entries for token in entry]

    def answer_tokens(self, count: int) -> int:
        """A token budget for a complete answer, with room for a few words around it."""
        return len(self.answer(range(count))) + 16

    def first_choices(self, count: int) -> list[list[int]]:
        """For each passage, the tokens after `opening` that unambiguously rank it first."""
        closed = [entry[len(self.opening) :] for entry in self._first[:count]]
        names = [entry[:-1] for entry in closed]
        ambiguous = any(longer[: len(name)] == name for name, longer in itertools.permutations(names, 2))  # 1 and 12
        return closed if ambiguous else names

    def allowed(self, count: int, tokens: Tokens) -> list[int]:
        """The tokens that can follow `tokens` in a valid answer; none once the answer is complete."""
        left, rest, entries = list(range(count)), list(tokens), self._first
        while left:
            written = next((i for i in left if rest[: len(entries[i])] == entries[i]), None)
            if written is None:
                return sorted({entries[i][len(rest)] for i in left if entries[i][: len(rest)] == rest})
            left.remove(written)
            rest, entries = rest[len(entries[written]) :], self._later
        return []

    def parse(self, answer: str, count: int) -> tuple[list[int], Literal["valid", "repaired", "unusable"]]:
        """The order that `answer` states. Unknown and repeated identifiers are dropped, and missing ones appended."""
        names = re.findall(rf"\[\s*({self._name_pattern})\s*\]", answer)
        if not names and re.fullmatch(rf"\W*+(?:(?>{self._name_pattern})(?:\W++|$))+", answer):  # 2 > 1, not prose
            names = re.findall(self._name_pattern, answer)
        known = {name: position for position, name in enumerate(self._names[:count])}
        stated = [known[name] for name in dict.fromkeys(names) if name in known]
        order = stated + [position for position in range(count) if position not in stated]
        if not stated:
            return order, "unusable"
        return order, "valid" if len(names) == len(stated) == count else "repaired"


def _plain(text: str) -> str:
    """`text` on one line, with nothing in it that looks like an identifier."""
    return _LIKE_IDENTIFIER.sub(r"(\1)", " ".join(text.split()))
