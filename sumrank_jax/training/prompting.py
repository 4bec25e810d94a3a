"""Build the policy's prompts and targets for training, exactly as inference builds them in each mode.

Datasets store an excerpt of each document, from which the same prompt can be built again.
"""

import itertools
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data.records import Document, Evidence, ReadDocument
from sumrank_jax.generation.base import Request, Tokens
from sumrank_jax.pipeline.candidates import Candidate, CandidateList
from sumrank_jax.pipeline.stages import Read, run
from sumrank_jax.rank.base import Ranker
from sumrank_jax.summarize.base import Pair, Summary, pair_key
from sumrank_jax.summarize.prompt import Offer, Prompt
from sumrank_jax.summarize.refusal import REFUSAL, is_bare_refusal
from sumrank_jax.training import hosts
from sumrank_jax.training.datasets import Cache
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.variations import near_echo, restyled, varied

_MARK = "\x1f"  # delimits each quotable sentence. It counts as whitespace, so no sentence contains it


@dataclass(frozen=True)
class Task:
    """One prompt, whose answer is free text."""

    policy: PolicySettings
    request: Request

    def answer(self, summary: str) -> list[int]:
        """The target tokens for SFT. A truncated summary has no stop token, so that stopping there isn't learned."""
        tokenizer = self.policy.tokenizer
        return [*tokenizer.encode(summary), tokenizer.eos_id][: self.policy.max_tokens]

    def summary(self, tokens: Tokens) -> str:
        return self.policy.tokenizer.decode(tokens).strip()

    def length(self, tokens: Tokens) -> int:
        return len(tokens)


@dataclass(frozen=True)
class QuotingTask(Task):
    """One prompt, whose answer is a choice of sentences. Its tokens end as soon as they determine that choice."""

    document: Document
    offer: Offer

    def answer(self, summary: str) -> list[int]:
        return self.offer.quoting.tokens(() if is_bare_refusal(summary) else self.offer.nearest(summary))

    def summary(self, tokens: Tokens) -> str:
        spans = [self.offer.spans[index] for index in self.offer.quoting.choice(tokens)]
        return Summary.quoting(self.document, spans).text if spans else REFUSAL

    def length(self, tokens: Tokens) -> int:
        return len(super().answer(self.summary(tokens)))


class Prompter:
    """Makes excerpts and prompts for a policy that writes free text."""

    def __init__(self, policy: PolicySettings) -> None:
        self.policy, self._prompt = policy, policy.reader()

    @staticmethod
    def of(policy: PolicySettings) -> "Prompter":
        return (QuotingPrompter if policy.mode == "quote" else Prompter)(policy)

    @property
    def fingerprint(self) -> str:
        """Covers whatever decides an excerpt."""
        return self.policy.reading_fingerprint()

    def excerpts(self, pairs: Sequence[Pair], cache: Cache) -> list[str]:
        return [self._prompt.read(*pair) for pair in pairs]

    def document(self, excerpt: str) -> Document:
        """The excerpt as a Document, so that another summarizer can read just what the policy does."""
        return Document("", excerpt)

    def task(self, query: str, excerpt: str) -> Task:
        [prompt] = self._prompt.encode([(query, self.document(excerpt))])
        return Task(self.policy, Request(prompt, self.policy.max_tokens))

    def vary(self, query: str, excerpt: str, summary: str, generator: random.Random) -> tuple[str, str, str]:
        """The same example in another style."""
        return varied(query, generator), "\n".join(restyled(excerpt.split("\n"), generator)), summary


class QuotingPrompter(Prompter):
    """For a policy that quotes. Its excerpts delimit their sentences with _MARK, so that they aren't split again."""

    @property
    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint, "quote", self._shortlist and self._shortlist.fingerprint)

    def excerpts(self, pairs: Sequence[Pair], cache: Cache) -> list[str]:
        if self._shortlist is None:
            return [self._marked(*pair) for pair in pairs]
        lists = [list(own) for _, own in itertools.groupby(pairs, key=lambda pair: pair[0])]
        made_by, store = self.fingerprint, cache.store([QuotingPrompter, self.policy.shortlist])
        found = store.compute(
            lists, lambda each: fingerprint(made_by, *map(pair_key, each)), lambda new: hosts.share(self._read, new)
        )
        return [excerpt for each in found for excerpt in json.loads(each)]

    def document(self, excerpt: str) -> Document:
        title, *pieces = excerpt.split(_MARK)
        ends = list(itertools.accumulate(map(len, pieces), initial=0))
        sentences = tuple(
            Evidence(start, end, 0.0) for start, end in zip(ends[::2], ends[1::2], strict=False) if start < end
        )
        return ReadDocument("", "".join(pieces), title.removesuffix("\n"), {}, sentences)

    def task(self, query: str, excerpt: str) -> Task:
        offer = self._by_evidence.offer(query, document := self.document(excerpt), self.policy.max_tokens)
        request = Request(offer.tokens, self.policy.max_tokens, constraint=offer.quoting.allowed)
        return QuotingTask(self.policy, request, document, offer)

    def vary(self, query: str, excerpt: str, summary: str, generator: random.Random) -> tuple[str, str, str]:
        pieces, query = excerpt.split(_MARK), varied(query, generator)
        styled = dict(zip(pieces[1::2], restyled(pieces[1::2], generator), strict=True))
        pieces[1::2] = map(styled.__getitem__, pieces[1::2])
        if echo := near_echo(query, generator):
            place = 1 + 2 * generator.randrange(len(pieces) // 2 + 1)
            pieces[place:place] = [echo, " "]
        quoted = [new for old, new in styled.items() if old in summary and not is_bare_refusal(summary)]
        return query, _MARK.join(pieces), " ".join(" ".join(quoted).split()) or summary

    def _read(self, lists: Sequence[Sequence[Pair]]) -> list[str]:
        """For each list, the excerpts chosen by the shortlist ranker's evidence, as JSON."""
        assert self._shortlist
        given = [
            CandidateList(pairs[0][0], tuple(Candidate(index, document) for index, (_, document) in enumerate(pairs)))
            for pairs in lists
        ]
        excerpts = []
        for pairs, read in zip(lists, run([Read(self._shortlist, "policy.shortlist")], given, False), strict=True):
            evidence = {candidate.index: candidate.evidence for candidate in read.candidates}
            documents = [ReadDocument(d.id, d.text, d.title, d.metadata, evidence[i]) for i, (_, d) in enumerate(pairs)]
            excerpts.append(json.dumps([self._marked(pairs[0][0], document) for document in documents]))
        return excerpts

    def _marked(self, query: str, document: Document) -> str:
        offer = self._prompt.offer(query, document, self.policy.max_tokens)
        before, marked = offer.text.replace(_MARK, " "), ""
        for sentence in reversed(offer.quoting.sentences):  # from the end, since the title may repeat one
            before, _, after = before.rpartition(sentence)
            marked = f"{_MARK}{sentence}{_MARK}{after}{marked}"
        return before + marked

    @cached_property
    def _by_evidence(self) -> Prompt:
        """An excerpt is already chosen, and there is room for what `vary` adds to it."""
        prompt = self.policy.prompt
        selective = prompt.model_copy(update={"reading": "selective", "document_tokens": 2 * prompt.document_tokens})
        return self.policy.model_copy(update={"prompt": selective}).reader()

    @cached_property
    def _shortlist(self) -> Ranker | None:
        return self.policy.shortlist.build() if self.policy.shortlist else None
