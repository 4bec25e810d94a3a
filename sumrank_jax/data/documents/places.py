"""Locate an offset in a document's text as a page, line or paragraph of its file."""

import bisect
import re

from sumrank_jax.data.records import Document

_BLANK_LINES = re.compile(r"\n\s*\n")


def locate(document: Document, offset: int) -> dict[str, int | str]:
    """The place of `document.text[offset]`, for a document from `read_document`. Numbers start at 1.

    A PDF has a "page" and plain text a "line". HTML, DOCX and RTF have a "paragraph" and, below a heading, a "section".
    """
    if (pages := document.metadata.get("pages")) is not None:
        return {"page": bisect.bisect_right(pages, offset)}
    if (sections := document.metadata.get("sections")) is None:
        return {"line": document.text.count("\n", 0, offset) + 1}
    paragraph = len(_BLANK_LINES.findall(document.text, 0, offset)) + 1
    above = bisect.bisect_right(sections, offset, key=lambda section: section[0])
    return {"section": sections[above - 1][1], "paragraph": paragraph} if above else {"paragraph": paragraph}
