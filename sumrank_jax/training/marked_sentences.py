"""Which sentences of a document are a collection's marked evidence."""

from collections.abc import Sequence

from sumrank_jax.data.blocks import terms
from sumrank_jax.data.evidence import Annotation
from sumrank_jax.data.sentences import Span

_SHORTEST_EVIDENCE = 4  # in terms; shorter sentences of a marked passage say too little to count


def marked_sentences(text: str, sentences: Sequence[Span], annotation: Annotation, shift: int = 0) -> set[Span]:
    """The sentences to label as evidence, among those that the annotation's spans cover.

    With answers, these are the sentences that contain one or are part of one, or else share the most terms with them.
    """
    marked = {
        (start, end): " ".join(text[start:end].casefold().split())
        for start, end in sentences
        for first, last in annotation.spans
        if 2 * (min(end, last + shift) - max(start, first + shift)) >= min(end - start, last - first) > 0
    }
    telling = {span for span, sentence in marked.items() if len(terms(sentence)) >= _SHORTEST_EVIDENCE}
    if not (answers := [" ".join(answer.casefold().split()) for answer in annotation.answers]):
        return telling or set(marked)
    if found := {span for span, own in marked.items() for a in answers if a in own or (span in telling and own in a)}:
        return found
    wanted = set(terms(" ".join(answers)))
    shared = {span: len(wanted.intersection(terms(sentence))) for span, sentence in marked.items()}
    most = max(shared.values(), default=0)
    return {span for span, count in shared.items() if count == most > 0}
