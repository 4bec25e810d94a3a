"""Data augmentation, so that a model doesn't overfit to one collection's style of queries and text."""

import random
import textwrap
from collections.abc import Sequence

from sumrank_jax.data.blocks import STOP_WORDS

_ASKING = {"who", "what", "when", "where", "why", "which", "how", "did", "do", "does", "were", "has", "had", "from"}
_WORDY = (
    "I am putting together some notes on this and there is one thing that I need to know. {}",
    "Hello, sorry to bother you, but I could not find this anywhere: {} Thanks in advance!",
    "{} A colleague asked me about it yesterday, and I would like to give a proper answer.",
)
_MARKUP = ("- {}", "* {}", "{number}. {}", "> {}", "**{}**", "| {number} | {} |")
_ECHOES = 0.15  # the share of texts that get a distractor


def varied(query: str, generator: random.Random) -> str:
    """The query as keywords, as typed into a search box, with a typo, in capitals or in a message, or as it is."""
    draw = generator.random()
    if draw < 0.15:
        return keywords(query)
    if draw < 0.3:
        return query.lower().rstrip("?. ")
    if draw < 0.38:
        return _with_typo(query, generator)
    if draw < 0.43:
        return generator.choice(_WORDY).format(query)
    return query.upper() if draw < 0.45 else query


def restyled(sentences: Sequence[str], generator: random.Random) -> list[str]:
    """The sentences as Markdown or wrapped. More often than not, as they are."""
    draw, markup = generator.random(), generator.choice(_MARKUP)
    if draw < 0.15:
        return [markup.format(sentence.strip(), number=number) for number, sentence in enumerate(sentences, 1)]
    return [textwrap.fill(sentence, 60) for sentence in sentences] if draw < 0.2 else list(sentences)


def keywords(query: str) -> str:
    words = [word.strip("?.,!\"'") for word in query.split()]
    return " ".join(word for word in words if word.lower() not in STOP_WORDS | _ASKING) or query


def near_echo(query: str, generator: random.Random) -> str | None:
    """Sometimes a distractor: a sentence with the query's words and no answer, which the echo filter would miss."""
    if generator.random() >= _ECHOES:
        return None
    words = keywords(query).split()
    shuffled, asked = " ".join(generator.sample(words, len(words))), query.rstrip("?. ")
    return generator.choice([f"Tags: {shuffled}.", f"{shuffled} {shuffled}.", f"Many people ask {asked} these days."])


def _with_typo(query: str, generator: random.Random) -> str:
    if len(query) < 8:
        return query
    at = generator.randrange(1, len(query) - 2)
    return query[:at] + generator.choice([query[at + 1] + query[at], query[at + 1]]) + query[at + 2 :]
