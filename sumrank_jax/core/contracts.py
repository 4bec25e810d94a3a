"""Check a part's answers to a batch, and name the part if they break its contract."""

from collections.abc import Callable, Sequence
from typing import Any

from sumrank_jax.core.errors import PartError


def checked[Item, Answer](
    part: object,
    role: str,
    items: Sequence[Item],
    answers: Sequence[Answer],
    promise: str,
    problem_of: Callable[[Any, Item], str | None],
) -> list[Answer]:
    """The answers, or a PartError. `promise` describes a valid result, and `problem_of` one answer's fault, if any."""
    if not isinstance(answers, Sequence) or len(answers) != len(items):
        problem = f"it must return {promise}, and returned {answers!r:.80}"
    else:
        problem = next(filter(None, map(problem_of, answers, items)), "")
    if problem:
        raise PartError(f"the {role} ({_name_of(part)}) broke its contract: {problem}")
    return list(answers)


def _name_of(part: object) -> str:
    """The part's kind or import path in the recipe, or else its class's name."""
    return getattr(getattr(part, "settings", None), "kind", None) or type(part).__name__
