"""Guess how a completion goes on, so that one step can check several tokens. A wrong guess costs only time."""

from collections.abc import Callable, Sequence

from sumrank_jax.generation.base import Tokens

_LONGEST_MATCH = 6

type Guesser = Callable[[Tokens, int], list[int]]  # from the tokens so far, up to this many more


def forced(constraint: Callable[[Tokens], Tokens]) -> Guesser:
    def guess(tokens: Tokens, count: int) -> list[int]:
        ahead: list[int] = []
        while len(ahead) < count and len(allowed := constraint((*tokens, *ahead))) == 1:
            ahead += allowed
        return ahead

    return guess


def copied(sources: Sequence[Tokens]) -> Guesser:
    """What follows the longest end of the tokens that a source has. Tokens are characters here, for `str.find`."""
    texts = ["".join(map(chr, source)) for source in sources]

    def guess(tokens: Tokens, count: int) -> list[int]:
        end = "".join(map(chr, tokens[-_LONGEST_MATCH:]))
        for start in range(max(len(end), 1)):
            for text in texts:
                if (found := text.find(end[start:])) >= 0:
                    return list(map(ord, text[found + len(end) - start :][:count]))
        return []

    return guess
