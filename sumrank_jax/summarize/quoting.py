"""Constrained decoding in which a model can only choose whole sentences of a document, or refuse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sumrank_jax.generation.base import Tokens
from sumrank_jax.model.tokenizer import Tokenizer
from sumrank_jax.summarize.refusal import REFUSAL

type Choice = tuple[int, ...]  # sentence indices in ascending order; empty for the refusal


class _Path(NamedTuple):
    """One way to parse the tokens so far as a choice of sentences."""

    choice: Choice
    rest: tuple[int, ...]  # the tokens of its last sentence that are still to be written
    length: int  # in tokens, including all of that sentence
    closed: bool = False  # nothing may follow


@dataclass
class Quoting:
    """An answer is sentences in the document's order and then a stop token, or else the refusal.

    The first sentence may have any length, and another may follow if the total stays within `max_tokens`. An answer
    ends as soon as its tokens identify a single choice, so the remainder, which the constraint would force, is neither
    decoded nor trained on.
    """

    tokenizer: Tokenizer
    sentences: Sequence[str]
    max_tokens: int
    may_refuse: bool = True

    def __post_init__(self) -> None:
        encoded = [tuple(ids) for ids in self.tokenizer.encode_batch([REFUSAL, *self.sentences])]
        self._refusal, *self._opening = encoded
        self._following = [tuple(ids) for ids in self.tokenizer.encode_batch([f" {s}" for s in self.sentences])]
        # Among identical sentences only the first can be chosen, and a sentence identical to the refusal can't be.
        self._offered = [i for i, ids in enumerate(self._opening) if encoded.index(ids) == i + 1]
        paths = [_Path((i,), self._opening[i], len(self._opening[i])) for i in self._offered]
        refusal = [_Path((), self._refusal, 0, closed=True)] if self.may_refuse or not paths else []
        self._paths: dict[tuple[int, ...], list[_Path]] = {(): paths + refusal}

    def without_refusal(self) -> "Quoting":
        return replace(self, may_refuse=False)

    def allowed(self, tokens: Tokens) -> list[int]:
        """The tokens that can follow; none once the choice is certain."""
        paths = self._after(tokens)
        if len(paths) == 1 and (paths[0].closed or not any(self._next_sentences(paths[0]))):
            return []
        return sorted({path.rest[0] for path in paths if path.rest})

    def along(self, tokens: Tokens) -> list[list[int]]:
        """The allowed tokens at each position of `tokens`."""
        return [self.allowed(tokens[:count]) for count in range(len(tokens))]

    def choice(self, tokens: Tokens) -> Choice:
        return self._after(tokens)[0].choice

    def tokens(self, choice: Choice) -> list[int]:
        """The tokens that select `choice`, leaving out sentences that repeat an earlier one or don't fit."""
        whole: tuple[int, ...] = ()
        for index in sorted({self._opening.index(self._opening[index]) for index in choice} & {*self._offered}):
            if not whole:
                whole = self._opening[index]
            elif len(whole) + len(self._following[index]) < self.max_tokens:
                whole += self._following[index]
        whole = (*whole, self.tokenizer.eos_id) if whole else self._refusal
        end = next(count for count in range(len(whole) + 1) if not self.allowed(whole[:count]))
        return list(whole[: min(end, self.max_tokens)])

    def _after(self, tokens: Tokens) -> list[_Path]:
        key = tuple(tokens)
        known = next(count for count in range(len(key), -1, -1) if key[:count] in self._paths)
        for count in range(known, len(key)):
            self._paths[key[: count + 1]] = list(self._advance(self._paths[key[:count]], key[count]))
        return self._paths[key]

    def _advance(self, paths: list[_Path], token: int) -> Iterator[_Path]:
        ended = set()
        for path in (path for path in paths if path.rest[:1] == (token,)):
            if len(path.rest) > 1 or path.closed:
                yield path._replace(rest=path.rest[1:])
            elif path.choice[-1] not in ended:  # paths that reach the same sentence's end continue alike
                ended.add(path.choice[-1])
                yield path._replace(rest=(self.tokenizer.eos_id,), closed=True)
                yield from self._next_sentences(path)

    def _next_sentences(self, path: _Path) -> Iterator[_Path]:
        for index in self._offered:
            if index > path.choice[-1] and (length := path.length + len(self._following[index])) < self.max_tokens:
                yield _Path((*path.choice, index), self._following[index], length)
