"""Continuous batching: a prompt takes a slot as soon as one is free, and leaves it when its requests end.

Every decision follows from the requests and the tokens so far, so all hosts of a pod launch the same steps.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, cached_property

from sumrank_jax.generation.base import Request, Tokens
from sumrank_jax.generation.guessing import Guesser, copied, forced
from sumrank_jax.generation.slots import Prefix, Slots


@dataclass
class Draft:
    """A request's completion while it is written."""

    request: Request
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    probe_probability: float | None = None
    banned: int = -1  # the token that it may not start with
    allowed: Tokens | None = None
    done: bool = False

    def __post_init__(self) -> None:
        self.constraint = self.request.constraint and cache(self.request.constraint)  # guessing asks it too
        self._look_ahead()

    @cached_property
    def guess(self) -> Guesser:
        return forced(self.constraint) if self.constraint else copied(self.request.sources)

    @property
    def guessable(self) -> bool:
        """Whether the last token was, or would have been, guessed."""
        return bool(self.constraint) or not self.tokens or self.guess(self.tokens[:-1], 1) == self.tokens[-1:]

    def append(self, token: int, logprob: float, stop_ids: Set[int]) -> None:
        if not self.done:
            self.tokens.append(token)
            self.logprobs.append(logprob)
            self.done = token in stop_ids and not self.request.ignore_stop
            self._look_ahead()

    def _look_ahead(self) -> None:
        self.done = self.done or len(self.tokens) >= self.request.max_tokens
        if self.constraint and not self.done:
            self.allowed = self.constraint(tuple(self.tokens))
            self.done = not self.allowed


type Group = Sequence[Draft]  # they share a prompt


def decode(
    arrivals: Iterator[tuple[Group, Prefix]], slots: Slots, stop_ids: Set[int], burst: int, speculate: bool
) -> Iterator[Group]:
    """Write each group's drafts, and yield it when they are done. The tokens are read every `burst` steps."""
    active: dict[int, Group] = {}
    waiting = next(arrivals, None)
    while waiting or active:
        while waiting:
            requests = [draft.request for draft in waiting[0]]
            if not all(draft.done for draft in waiting[0]):
                if (slot := slots.vacancy(requests)) is None:
                    break
                slots.insert(slot, waiting[1], requests, [draft.banned for draft in waiting[0]])
                active[slot] = waiting[0]
            else:
                yield waiting[0]
            waiting = None  # frees the last pass's arrays before the next pass runs
            waiting = next(arrivals, None)
        if active and not (speculate and _speculate(active, slots, stop_ids)):
            _advance(active, slots, stop_ids, burst)
        for slot in [slot for slot, group in active.items() if all(draft.done for draft in group)]:
            slots.release(slot)
            yield active.pop(slot)


def _speculate(active: dict[int, Group], slots: Slots, stop_ids: Set[int]) -> bool:
    """Take a step that checks guesses, if enough of them are likely to hold."""
    if not slots.guesses:
        return False
    drafts = {slot: draft for slot, [draft] in active.items()}
    guesses = {slot: draft.guess(draft.tokens, slots.guesses) for slot, draft in drafts.items()}
    if 2 * sum(len(guesses[slot]) > 1 and draft.guessable for slot, draft in drafts.items()) < len(drafts):
        return False
    allowed = {
        (slot, ahead, 0): draft.constraint((*draft.tokens, *guesses[slot][:ahead]))
        for slot, draft in drafts.items()
        if draft.constraint
        for ahead in range(len(guesses[slot]) + 1)
    }
    runs = slots.check(guesses, allowed)
    for slot, draft in drafts.items():
        for token, logprob in runs[slot]:
            draft.append(token, logprob, stop_ids)
    return True


def _advance(active: dict[int, Group], slots: Slots, stop_ids: Set[int], burst: int) -> None:
    drafts = {(slot, member): draft for slot in active for member, draft in enumerate(active[slot]) if not draft.done}
    allowed = {(slot, 0, member): draft.allowed for (slot, member), draft in drafts.items() if draft.allowed}
    left = max(draft.request.max_tokens - len(draft.tokens) for draft in drafts.values())
    for tokens, logprobs in zip(*slots.advance(1 if allowed else min(burst, left), allowed), strict=True):
        for place, draft in drafts.items():
            draft.append(int(tokens[place]), float(logprobs[place]), stop_ids)
