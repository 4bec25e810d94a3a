"""What a summarizer writes for a document that is of no use to the query, and how to recognise it."""

import re

REFUSAL = "No relevant information found."

_INFORMATION = "(?:information|info|content|details)"
_FOUND = "(?:(?:was|is|were|are|can be|could be|has been) )?(?:found|available)"
_VARIANT = re.compile(
    rf"\b(?:no relevant {_INFORMATION}(?: {_FOUND})?"
    rf"|no {_INFORMATION} (?:that is )?relevant to"
    rf"|relevant {_INFORMATION} (?:(?:was|is) )?not found"
    rf"|(?:not|doesn t|couldn t|cannot) (?:contain|provide|include|have|find) (?:any )?relevant {_INFORMATION})\b"
)


def is_refusal(text: str) -> bool:
    """Whether `text` holds the phrase anywhere, in any case or punctuation, or a close variant."""
    return _VARIANT.search(_words(text)) is not None


def is_bare_refusal(text: str) -> bool:
    """Whether `text` is a refusal and nothing more."""
    return _VARIANT.fullmatch(_words(text)) is not None


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))
