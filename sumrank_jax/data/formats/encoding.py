"""Text encodings, as chardet finds them."""

import codecs

import chardet

from sumrank_jax.core.errors import InputError

_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def decode(data: bytes) -> str:
    found = chardet.detect(
        data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) or 1, prefer_superset=True
    )
    if not found["encoding"]:
        kind = "a binary file" if found["mime_type"] == "application/octet-stream" else found["mime_type"]
        raise InputError(f"not a format that can be read: {kind}")
    return data.decode(found["encoding"], "replace")


def stream_encoding(start: bytes, prose: bool) -> str:
    """Detect the encoding from a file's start. Only in `prose` can 8-bit encodings be told apart."""
    found = chardet.detect(
        start,
        encoding_era=chardet.EncodingEra.MODERN_WEB if prose else chardet.EncodingEra.ALL,
        include_encodings=None if prose else _UNICODE,
        no_match_encoding="utf-8",
    )
    name = codecs.lookup(found["encoding"] or "utf-8").name
    return "utf-8" if name in ("ascii", "utf-8-sig") else name  # an ASCII start may be followed by any UTF-8
