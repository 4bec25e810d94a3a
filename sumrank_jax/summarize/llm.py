"""The LLM summarizer: a query-aware summary of each document, or a refusal."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.generation.base import Ability, Completion, LanguageModel, Request
from sumrank_jax.rank.options import Options, WithModel, choose_prompt
from sumrank_jax.summarize.base import Pair, Summary
from sumrank_jax.summarize.prompt import Prompt, PromptSettings
from sumrank_jax.summarize.refusal import REFUSAL, is_refusal


class SummaryOptions(Options):
    prompt: PromptSettings | None = None  # the one that the model learned, or else the default
    max_tokens: PositiveInt = 256
    temperature: NonNegativeFloat = 0.0
    seed: int = 0
    refusal_probability: bool | None = None  # whether to measure it; by default, where the back end can
    # Refuse without decoding when a refusal is more probable than this, and otherwise don't start one. Greedy decoding
    # refuses too often, since a refusal starts in one way and a summary in many.
    refuse_above: float | None = Field(default=None, ge=0, le=1)

    def needs(self) -> dict[Ability, str]:
        needs: dict[Ability, str] = {"sample": "temperature"} if self.temperature else {}
        if self.refusal_probability:
            needs["score"] = "refusal_probability"
        if self.refuse_above is not None:
            needs["score"] = "refuse_above"
        return needs

    def probes(self, abilities: frozenset[Ability]) -> bool:
        """Whether the refusal's probability is measured."""
        return "score" in abilities and (self.refusal_probability is not False or self.refuse_above is not None)


class LLMSummarizerSettings(SummaryOptions, WithModel):
    kind: Literal["llm"] = "llm"

    def build(self) -> "LLMSummarizer":
        return LLMSummarizer(self.model.build(), self)


class LLMSummarizer:
    def __init__(self, model: LanguageModel, options: SummaryOptions | None = None) -> None:
        self.model, self.options = model, options or SummaryOptions()
        self.options.check(model.abilities)
        self._refusal = model.tokenizer.encode(REFUSAL)
        self._probe = self._refusal if self.options.probes(model.abilities) else []
        self._skip_above = 1.0 if self.options.refuse_above is None else self.options.refuse_above
        room = model.context_length - max(self.options.max_tokens, len(self._probe))
        if room <= 0:
            raise RecipeError(f"max_tokens leaves no room for a prompt in a context of {model.context_length} tokens")
        self.prompt = Prompt(choose_prompt(PromptSettings, model, self.options.prompt), model.tokenizer, room)

    @property
    def fingerprint(self) -> str:
        return self.options.fingerprint(self.model, "summarizer", self.prompt.settings, self._probe)

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        prompts = [self.prompt.encode_pair(*pair) for pair in pairs]
        completions = self.model.generate([self._request(tokens) for tokens, _ in prompts])
        return [self._summary(completion, cut) for completion, (_, cut) in zip(completions, prompts, strict=True)]

    def _request(self, prompt: list[int]) -> Request:
        options = self.options
        seed = int(fingerprint(options.seed, prompt)[:7], 16) if options.temperature else 0
        return Request(
            prompt,
            options.max_tokens,
            options.temperature,
            seed,
            probe=self._probe,
            skip_above=self._skip_above,
            avoid_below=options.refuse_above or 0.0,
            sources=(self._refusal, prompt),
        )

    def _summary(self, completion: Completion, cut: bool) -> Summary:
        probability = completion.probe_probability
        if probability is not None and probability > self._skip_above:
            return Summary(REFUSAL, True, None, probability, cut)
        text = self.model.tokenizer.decode(completion.tokens).strip()
        refused = is_refusal(text)
        return Summary(REFUSAL if refused else text, refused, completion.tokens, probability, cut)
