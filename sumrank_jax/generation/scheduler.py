"""Continuous batching: a prompt takes a slot as soon as one is free, and leaves it when its requests end.

Scheduling depends only on the requests and the tokens so far, so all hosts of a pod launch the same steps.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, cached_property

from sumrank_jax.generation.base import Request, Tokens
from sumrank_jax.generation.drafts import Drafter, forced, prompt_lookup
from sumrank_jax.generation.slots import Prefix, Slots


@dataclass
class Output:
    """A request's completion while it is being decoded."""

    request: Request
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    probe_probability: float | None = None
    banned: int = -1  # the token that it may not start with
    allowed: Tokens | None = None
    done: bool = False

    def __post_init__(self) -> None:
        self.constraint = self.request.constraint and cache(self.request.constraint)  # the drafter calls it too
        self._look_ahead()

    @cached_property
    def draft(self) -> Drafter:
        return forced(self.constraint) if self.constraint else prompt_lookup(self.request.sources)

    @property
    def predictable(self) -> bool:
        """Whether the last token was, or would have been, drafted."""
        return bool(self.constraint) or not self.tokens or self.draft(self.tokens[:-1], 1) == self.tokens[-1:]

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


type Group = Sequence[Output]  # they share a prompt


def decode(
    arrivals: Iterator[tuple[Group, Prefix]], slots: Slots, stop_ids: Set[int], burst: int, speculate: bool
) -> Iterator[int]:
    """Decode each group's outputs, fetching tokens from the device every `burst` steps.

    After each arrival and each burst, it yields the number of outputs that have ended since the last yield.
    """
    active: dict[int, Group] = {}
    waiting = next(arrivals, None)
    while waiting or active:
        while waiting:
            requests = [output.request for output in waiting[0]]
            if not (ended := all(output.done for output in waiting[0])):
                if (slot := slots.vacancy(waiting[1], requests)) is None:
                    break
                slots.insert(slot, waiting[1], requests, [output.banned for output in waiting[0]])
                active[slot] = waiting[0]
            yield ended * len(requests)
            waiting = None  # frees the last pass's arrays before the next pass runs
            waiting = next(arrivals, None)
        if active and not (speculate and _speculate(active, slots, stop_ids)):
            _advance(active, slots, stop_ids, burst)
        finished = [slot for slot, group in active.items() if all(output.done for output in group)]
        for slot in finished:
            slots.release(slot)
        yield sum(len(active.pop(slot)) for slot in finished)


def _speculate(active: dict[int, Group], slots: Slots, stop_ids: Set[int]) -> bool:
    """Take a step that verifies drafts, if enough of them are likely to be accepted."""
    if not slots.draft_length:
        return False
    outputs = {slot: output for slot, [output] in active.items()}
    drafts = {slot: output.draft(output.tokens, slots.draft_length) for slot, output in outputs.items()}
    if 2 * sum(len(drafts[slot]) > 1 and output.predictable for slot, output in outputs.items()) < len(outputs):
        return False
    allowed = {
        (slot, ahead, 0): output.constraint((*output.tokens, *drafts[slot][:ahead]))
        for slot, output in outputs.items()
        if output.constraint
        for ahead in range(len(drafts[slot]) + 1)
    }
    runs = slots.verify(drafts, allowed)
    for slot, output in outputs.items():
        for token, logprob in runs[slot]:
            output.append(token, logprob, stop_ids)
    return True


def _advance(active: dict[int, Group], slots: Slots, stop_ids: Set[int], burst: int) -> None:
    outputs = {
        (slot, sample): output for slot in active for sample, output in enumerate(active[slot]) if not output.done
    }
    allowed = {(slot, 0, sample): output.allowed for (slot, sample), output in outputs.items() if output.allowed}
    left = max(output.request.max_tokens - len(output.tokens) for output in outputs.values())
    for tokens, logprobs in zip(*slots.advance(1 if allowed else min(burst, left), allowed), strict=True):
        for place, output in outputs.items():
            output.append(int(tokens[place]), float(logprobs[place]), stop_ids)
