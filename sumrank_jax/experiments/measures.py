"""Measures of a query's summaries, scores and refusals. Each is a mean over the documents that it applies to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from sumrank_jax.data.evidence import Annotation, holds_evidence, is_verbatim
from sumrank_jax.data.records import Document
from sumrank_jax.experiments.outcome import Outcome, StoredHit
from sumrank_jax.summarize.refusal import REFUSAL

THRESHOLD = 0.5

HELD, WORDS, SHARE, VERBATIM = "holds the evidence", "words", "share of the document", "verbatim"
KEPT = {True: "kept: relevant", False: "kept: others"}
REFUSED = {True: "refused: relevant", False: "refused: others"}
OF_SUMMARIES = (HELD, WORDS, SHARE, VERBATIM)
OF_FILTERS = (*KEPT.values(), *REFUSED.values())


def tally(
    outcome: Outcome,
    documents: Sequence[Document],
    grades: Mapping[str, int],
    annotations: Mapping[str, Annotation] | None,
) -> dict[str, tuple[float, int]]:
    """For each measure, (sum, number of documents). `annotations` is None if the dataset has no marked evidence."""
    values = defaultdict[str, list[float]](list)
    for hit in outcome.hits:
        document = documents[hit.position]
        for measure, value in _values(hit, document, grades.get(document.id, 0) >= 1, annotations):
            values[measure].append(value)
    return {measure: (sum(found), len(found)) for measure, found in values.items()}


def _values(
    hit: StoredHit, document: Document, relevant: bool, annotations: Mapping[str, Annotation] | None
) -> Iterator[tuple[str, float]]:
    # A refused document may still be shown with the shortlist's quotes, and is then judged by those.
    summary = "" if hit.summary == REFUSAL else hit.text(document).strip()
    yield KEPT[relevant], hit.score >= THRESHOLD
    if hit.summarized:
        yield REFUSED[relevant], hit.refused
    if summary:
        yield VERBATIM, is_verbatim(summary, document.content)
    if relevant and (annotations is None or document.id in annotations):
        if annotations is not None:
            yield HELD, holds_evidence(summary, document.text, annotations[document.id])
        if summary:
            yield WORDS, len(summary.split())
            yield SHARE, len(summary) / len(document.content.strip())
