"""The reader's training data: blocks of a relevant document with their evidence marked, and negative blocks."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from etils import epath
from pydantic import NonNegativeInt, PositiveInt

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.evidence import Annotation
from sumrank_jax.data.questions import Part
from sumrank_jax.data.records import Document
from sumrank_jax.data.sentences import BLOCK_WORDS
from sumrank_jax.data.stored import Stored
from sumrank_jax.rank.matching import Match, match_passages
from sumrank_jax.rank.reader import pieces
from sumrank_jax.summarize.refusal import is_bare_refusal
from sumrank_jax.summarize.settings import SummarizerSettings
from sumrank_jax.training.datasets import Cache, Summaries, ensure_dataset, in_batches
from sumrank_jax.training.marked_sentences import marked_sentences
from sumrank_jax.training.queries import Queries, Query

_COMPETITORS = 6  # negatives are drawn from this many of the first stage's top candidates


class MarkingSettings(Settings):
    teacher: SummarizerSettings | None = None  # its summary marks the evidence, where a collection has none
    queries: PositiveInt = 10_000
    block_words: PositiveInt = BLOCK_WORDS
    other_blocks: NonNegativeInt = 2  # further blocks of the relevant document, besides the one with the evidence
    negatives: NonNegativeInt = 2  # other documents, each of which gives its best-matching block


@dataclass(frozen=True)
class MarkedBlocks:
    """One query's blocks: first the one with evidence, then others of the relevant document, then the negatives."""

    query: str
    sentences: tuple[str, ...]  # of all blocks, concatenated
    marked: tuple[int, ...]  # for each sentence, 1 if it is evidence
    sizes: tuple[int, ...]  # each block's number of sentences
    shares: tuple[float, ...]  # each block's lexical match with the query, in 0..1
    relevant: int  # how many blocks are of the relevant document


def mark_blocks(
    folder: epath.Path, settings: MarkingSettings, queries: Queries, cache: Cache, seed: int
) -> Stored[MarkedBlocks]:
    teacher = settings.teacher and settings.teacher.build()
    if teacher is None and not queries.has_evidence:
        raise RecipeError("train.reader needs a `teacher`, since no collection of train.data has an evidence.jsonl")

    def make() -> list[MarkedBlocks]:
        summaries = teacher and Summaries(cache.store(settings.teacher), teacher)

        def mark(batch: Sequence[Query]) -> list[MarkedBlocks]:
            generators = [random.Random(f"{seed} {query.id}") for query in batch]
            chosen = [q.documents([g.choice(q.positives)])[0] for q, g in zip(batch, generators, strict=True)]
            pairs = [(query.text, document) for query, document in zip(batch, chosen, strict=True)]
            unmarked = [pair for pair in pairs if summaries and not queries.annotation(pair[0], pair[1].id)]
            taught = dict(zip(unmarked, summaries(unmarked) if summaries else (), strict=True))
            marks = [
                queries.annotation(pair[0], pair[1].id) or _taught(taught.get(pair, ""), pair[1]) for pair in pairs
            ]
            return list(filter(None, map(_example, batch, chosen, marks, generators, [settings] * len(batch))))

        return in_batches("marking", queries.draw(settings.queries, "reader"), 64, mark)

    own = settings.model_dump(exclude={"teacher"}), teacher and teacher.fingerprint
    return ensure_dataset(
        folder, MarkedBlocks, fingerprint(own, queries.fingerprint, queries.evidence_fingerprint, seed), make
    )


def _taught(summary: str, document: Document) -> Annotation:
    """Treat a teacher's summary as an answer that may be anywhere in the document."""
    return Annotation() if not summary or is_bare_refusal(summary) else Annotation([(0, len(document.text))], [summary])


def _example(
    query: Query, document: Document, annotation: Annotation, generator: random.Random, settings: MarkingSettings
) -> MarkedBlocks | None:
    competitors = query.negatives[:_COMPETITORS]
    others = query.documents(generator.sample(competitors, min(settings.negatives, len(competitors))))
    own, *rest = match_passages(
        [Part(query.text)], [each.content for each in (document, *others)], settings.block_words
    )
    title = document.text_start
    evidence = marked_sentences(own.text, own.sentences, annotation, title)
    matches = [match for match in own.best(len(own.blocks)) if match.block.sentences]
    if (gold := next((match for match in matches if evidence.intersection(match.sentences)), None)) is None:
        return None
    rivals = [match for match in matches if match is not gold][: 2 * settings.other_blocks]
    relevant = [gold, *generator.sample(rivals, min(settings.other_blocks, len(rivals)))]
    blocks: list[Match] = relevant + [match for each in rest if (match := each.best(1)[0]).block.sentences]
    return MarkedBlocks(
        query.text,
        tuple(piece for match in blocks for piece in pieces(match.block)),
        tuple(
            int(i < len(relevant) and span in evidence) for i, match in enumerate(blocks) for span in match.sentences
        ),
        tuple(len(match.sentences) for match in blocks),
        tuple(match.share for match in blocks),
        len(relevant),
    )
