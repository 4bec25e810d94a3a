"""The LanguageModel interface: many prompts in, completions or scores out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from sumrank_jax.core.errors import InputError
from sumrank_jax.model.tokenizer import Tokenizer

type Tokens = Sequence[int]
type Ability = Literal["sample", "constrain", "score"]  # greedy decoding needs none


@dataclass(frozen=True)
class Request:
    prompt: Tokens
    max_tokens: int
    temperature: float = 0.0  # above 0 needs "sample"
    seed: int = 0  # a sample depends only on this and the prompt, not on the rest of the batch
    ignore_stop: bool = False  # write exactly max_tokens
    # Needs "constrain". Maps the tokens so far to the ids that may come next; an empty result ends the completion.
    constraint: Callable[[Tokens], Tokens] | None = None
    # Needs "score". A continuation whose probability is reported. It is scored in the prompt's own prefill pass.
    probe: Tokens = ()
    probe_allowed: Sequence[Tokens] = ()  # for each of its tokens, the ids that the probability is renormalised over
    skip_above: float = 1.0  # if the probe is more probable than this, nothing is decoded
    avoid_below: float = 0.0  # if the probe is less probable than this, the completion can't start with its first token
    # Sources for prompt-lookup decoding; the first draft is the start of the first source. They affect only speed.
    sources: Sequence[Tokens] = ()


@dataclass(frozen=True)
class Completion:
    tokens: tuple[int, ...]  # with the stop token, if one ended it and the back end reports it
    # One for each token, renormalised over the allowed tokens, at the request's temperature (1 when greedy).
    logprobs: tuple[float, ...] | None = None
    probe_probability: float | None = None


@dataclass(frozen=True)
class Scoring:
    prompt: Tokens
    continuations: Sequence[Tokens]  # they share the prompt's computation; single tokens cost nothing more


class LanguageModel(Protocol):
    """A prompt that doesn't fit `context_length` with its continuation is an InputError: nothing is cut silently."""

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def abilities(self) -> frozenset[Ability]: ...

    @property
    def context_length(self) -> int: ...

    @property
    def fingerprint(self) -> str:
        """A digest of everything that determines the output: weights, adapter and precision."""

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The metadata that training saved with the model. "prompt" holds the settings of its training prompt."""

    def generate(self, requests: Sequence[Request]) -> list[Completion]: ...

    def score(self, scorings: Sequence[Scoring]) -> list[list[float]]:
        """For each prompt, the log-probability of each whole continuation. Needs "score"."""


def check_fits(model: LanguageModel, prompt: Tokens, continuation: int) -> None:
    if not prompt:
        raise InputError("a prompt needs at least one token")
    if len(prompt) + continuation > model.context_length:
        raise InputError(
            f"a prompt of {len(prompt)} tokens and {continuation} more don't fit the model's {model.context_length}"
        )
    if not 0 <= min(prompt) <= max(prompt) < model.tokenizer.vocab_size:
        raise InputError(f"a prompt has token ids outside the vocabulary of {model.tokenizer.vocab_size}")
