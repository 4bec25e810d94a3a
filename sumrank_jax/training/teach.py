"""Stage 1's data: a teacher's summaries of positives and of first-stage negatives."""

import itertools
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from etils import epath
from pydantic import BaseModel, Field, PositiveInt, StringConstraints

from sumrank_jax.core.errors import InputError, RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.blocks import split_text
from sumrank_jax.data.formats.lines import read_jsonl
from sumrank_jax.data.records import Document
from sumrank_jax.data.stored import Stored
from sumrank_jax.summarize.llm import LLMSummarizerSettings
from sumrank_jax.summarize.refusal import REFUSAL, is_refusal
from sumrank_jax.summarize.settings import SummarizerSettings
from sumrank_jax.training.datasets import PAIRS_AT_ONCE, Cache, Summaries, ensure_dataset, in_batches
from sumrank_jax.training.marked_sentences import marked_sentences
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.prompting import Prompter
from sumrank_jax.training.queries import Queries, Query

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class TeachSettings(Settings):
    teacher: SummarizerSettings | None = None
    examples: str | None = None  # in place of a teacher: a JSONL file of {"query", "document", "summary"}
    pairs: PositiveInt = 40_000  # fewer if the data has fewer
    negative_share: float = Field(0.5, ge=0, lt=1)
    # Labels can overrule the teacher. The paper doesn't do this.
    refuse_negatives: bool = False
    drop_refused_positives: bool = False
    from_evidence: bool = False  # where a collection marks a positive's evidence, those sentences are its summary


@dataclass(frozen=True)
class Lesson:
    query: str
    document: str  # the excerpt that the policy reads
    summary: str


class _Example(BaseModel, coerce_numbers_to_str=True):
    query: _Text
    document: _Text
    summary: _Text


def teach(
    folder: epath.Path, settings: TeachSettings, policy: PolicySettings, queries: Queries, cache: Cache
) -> Stored[Lesson]:
    prompter = Prompter.of(policy)
    if settings.examples:
        lessons = [Lesson(e.query, e.document, e.summary) for e in read_jsonl(settings.examples, _Example)]
        if not lessons:
            raise InputError(f"{settings.examples} has no examples")
        if policy.mode == "quote":
            excerpts = prompter.excerpts([(each.query, Document("", each.document)) for each in lessons], cache)
            lessons = [replace(each, document=excerpt) for each, excerpt in zip(lessons, excerpts, strict=True)]
        return ensure_dataset(folder, Lesson, fingerprint(lessons), lambda: lessons)
    if (chosen := settings.teacher) is None:
        raise RecipeError("train.teach needs a `teacher`, or a file of `examples`")
    if isinstance(chosen, LLMSummarizerSettings):  # it inherits the policy's prompt and length, unless it sets its own
        shared = dict(policy.reading()) | {"refusal_probability": False}
        if "constrain" not in chosen.model.abilities:  # its free text is later mapped to the nearest sentences
            shared["mode"] = "write"
        chosen = chosen.model_copy(update={k: v for k, v in shared.items() if k not in chosen.model_fields_set})
    teacher = chosen.build()

    def known(query: Query, id: str, excerpt: str) -> str | None:
        """The summary, where labels decide it. It is empty if the excerpt lacks the evidence."""
        if query.grade(id) < 1:
            return REFUSAL if settings.refuse_negatives else None
        if not (settings.from_evidence and (annotation := queries.annotation(query.text, id))):
            return None
        text, shown = query.documents([id])[0].text, " ".join(excerpt.split())
        spans = sorted(marked_sentences(text, split_text(text).sentences, annotation))
        return " ".join(each for start, end in spans if (each := " ".join(text[start:end].split())) in shown)

    def make() -> list[Lesson]:
        summaries = Summaries(cache.store(chosen), teacher)

        def write(batch: Sequence[tuple[Query, str]]) -> list[Lesson]:
            # The teacher sees only the policy's excerpt. Otherwise its summaries would teach the policy to hallucinate.
            excerpts = prompter.excerpts([(query.text, query.documents([id])[0]) for query, id in batch], cache)
            read = [
                (query.text, excerpt, query.grade(id) >= 1, known(query, id, excerpt))
                for (query, id), excerpt in zip(batch, excerpts, strict=True)
                if query.is_shown(id, excerpt)
            ]
            asked = [(query, excerpt) for query, excerpt, _, summary in read if summary is None]
            texts = summaries([(query, prompter.document(excerpt)) for query, excerpt in asked])
            taught = dict(zip(asked, texts, strict=True))
            return [
                Lesson(query, excerpt, text)
                for query, excerpt, positive, summary in read
                if (text := (taught[query, excerpt] if summary is None else summary).strip())
                and not (settings.drop_refused_positives and positive and is_refusal(text))
            ]

        return in_batches("teaching", _choose_pairs(queries, settings), PAIRS_AT_ONCE, write)

    own = settings.model_dump(exclude={"teacher", "from_evidence"})
    own |= {"evidence": queries.evidence_fingerprint} if settings.from_evidence else {}
    made_by = fingerprint(own, teacher.fingerprint, prompter.fingerprint, queries.fingerprint)
    return ensure_dataset(folder, Lesson, made_by, make)


def _choose_pairs(queries: Queries, settings: TeachSettings) -> list[tuple[Query, str]]:
    """Pairs from as many queries as possible. `negative_share` is kept even if that leaves fewer pairs."""
    share = settings.negative_share
    drawn = queries.draw(round(settings.pairs * max(share, 1 - share)), "teach")

    def in_turns(documents: Iterable[list[str]]) -> list[tuple[Query, str]]:
        shuffled = [
            [(query, id) for id in random.Random(query.text).sample(ids, len(ids))]
            for query, ids in zip(drawn, documents, strict=True)
        ]
        return [pair for turn in itertools.zip_longest(*shuffled) for pair in turn if pair]

    positives, negatives = in_turns(q.positives for q in drawn), in_turns(q.negatives for q in drawn)
    total = min(settings.pairs, len(positives) / (1 - share), len(negatives) / share if share else settings.pairs)
    pairs = positives[: round(total * (1 - share))] + negatives[: round(total * share)]
    return sorted(pairs, key=lambda pair: pair[0].text)  # a query's prompts share a prefix, so keep them together
