"""The LLM summarizer: a query-aware summary of each document, or a refusal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data.records import Document
from sumrank_jax.generation.base import Ability, Completion, LanguageModel, Request
from sumrank_jax.rank.options import Options, WithModel, choose_prompt
from sumrank_jax.summarize.base import Pair, Summary
from sumrank_jax.summarize.prompt import QUOTING_TEMPLATE, TEMPLATE, Offer, Prompt, PromptSettings
from sumrank_jax.summarize.refusal import REFUSAL, is_refusal

type Mode = Literal["quote", "write"]  # choose whole sentences of the document, or write freely


class SummaryOptions(Options):
    mode: Mode | None = None  # by default, the model's training mode, or else quote if the back end can constrain
    prompt: PromptSettings | None = None  # by default, the model's training prompt if it has one
    max_tokens: PositiveInt = 256
    temperature: NonNegativeFloat = 0.0
    seed: int = 0
    refusal_probability: bool | None = None  # whether to measure it; by default, where the back end can
    # Refuse without decoding if the refusal is more probable than this, and otherwise forbid it. Greedy decoding
    # refuses too often, since a refusal starts with one token, while summaries spread their probability over many.
    refuse_above: float | None = Field(default=None, ge=0, le=1)
    with_evidence: bool | None = None  # hits also show the shortlist's quotes, but only the model's are ranked

    def needs(self) -> dict[Ability, str]:
        needs: dict[Ability, str] = {"sample": "temperature"} if self.temperature else {}
        if self.mode == "quote":
            needs["constrain"] = "mode: quote, unlike mode: write,"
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
        self.model, self.options = model, _with_learned(options or SummaryOptions(), model)
        self.options.check(model.abilities)
        self._refusal = model.tokenizer.encode(REFUSAL)
        self._probe = self._refusal if self.options.probes(model.abilities) else []
        self._skip_above = 1.0 if self.options.refuse_above is None else self.options.refuse_above
        room = model.context_length - max(self.options.max_tokens, len(self._probe))
        if room <= 0:
            raise RecipeError(f"max_tokens leaves no room for a prompt in a context of {model.context_length} tokens")
        settings = choose_prompt(PromptSettings, model, self.options.prompt)
        if (
            self.options.mode == "quote"
            and settings.template == TEMPLATE
            and "template" not in settings.model_fields_set
        ):
            settings = settings.model_copy(update={"template": QUOTING_TEMPLATE})
        self.prompt = Prompt(settings, model.tokenizer, room)

    @property
    def fingerprint(self) -> str:
        # Write mode is left out of the fingerprint, so that results stored before `mode` existed stay valid.
        options = self.options if self.options.mode == "quote" else self.options.model_copy(update={"mode": None})
        return options.fingerprint(self.model, "summarizer", self.prompt.settings, self._probe)

    @property
    def with_evidence(self) -> bool:
        return self.options.mode == "quote" and bool(self.options.with_evidence)

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        return self._quote(pairs) if self.options.mode == "quote" else self._write(pairs)

    def _quote(self, pairs: Sequence[Pair]) -> list[Summary]:
        offers = [self.prompt.offer(*pair, self.options.max_tokens) for pair in pairs]
        # With a threshold, the refusal's probability alone decides whether to refuse.
        constraints = [o.quoting if self.options.refuse_above is None else o.quoting.without_refusal() for o in offers]
        requests = []
        for offer, constraint in zip(offers, constraints, strict=True):
            probe = offer.quoting.tokens(()) if self._probe else []
            request = self._request(offer.tokens)
            requests.append(
                replace(request, constraint=constraint.allowed, probe=probe, probe_allowed=offer.quoting.along(probe))
            )
        return [
            self._quoted(document, offer, constraint.choice(completion.tokens), completion)
            for (_, document), offer, constraint, completion in zip(
                pairs, offers, constraints, self.model.generate(requests), strict=True
            )
        ]

    def _quoted(self, document: Document, offer: Offer, choice: Sequence[int], completion: Completion) -> Summary:
        probability = completion.probe_probability and min(completion.probe_probability, 1.0)
        if not choice or (probability or 0) > self._skip_above:
            return Summary(REFUSAL, True, None, probability, offer.cut)
        summary = Summary.quoting(document, [offer.spans[index] for index in choice])
        summary = replace(summary, with_evidence=self.with_evidence)
        return replace(summary, tokens=completion.tokens, refusal_probability=probability, cut=offer.cut)

    def _write(self, pairs: Sequence[Pair]) -> list[Summary]:
        prompts, avoid = [self.prompt.encode_pair(*pair) for pair in pairs], self.options.refuse_above or 0.0
        requests = [
            replace(self._request(tokens), probe=self._probe, avoid_below=avoid, sources=(self._refusal, tokens))
            for tokens, _ in prompts
        ]
        return [self._written(done, cut) for done, (_, cut) in zip(self.model.generate(requests), prompts, strict=True)]

    def _written(self, completion: Completion, cut: bool) -> Summary:
        probability = completion.probe_probability and min(completion.probe_probability, 1.0)
        if (probability or 0) > self._skip_above:
            return Summary(REFUSAL, True, None, probability, cut)
        text = self.model.tokenizer.decode(completion.tokens).strip()
        refused = is_refusal(text)
        return Summary(REFUSAL if refused else text, refused, completion.tokens, probability, cut)

    def _request(self, prompt: list[int]) -> Request:
        options = self.options
        seed = int(fingerprint(options.seed, prompt)[:7], 16) if options.temperature else 0
        return Request(prompt, options.max_tokens, options.temperature, seed, skip_above=self._skip_above)


def _with_learned(options: SummaryOptions, model: LanguageModel) -> SummaryOptions:
    """A trained model's saved options, such as its mode and length, apply unless the recipe overrides them."""
    learned = dict(model.metadata.get("options") or {})
    # A model that was saved with a prompt but no mode was trained in write mode.
    can_quote = "constrain" in model.abilities and "prompt" not in model.metadata
    given = options.model_dump(include={"mode", *learned}, exclude_unset=True, exclude_none=True)
    return options.model_copy(update={"mode": "quote" if can_quote else "write"} | learned | given)
