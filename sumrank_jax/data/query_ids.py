"""Match query ids that two files write differently, as TREC's topics (051, MB001) and qrels (51, 1) do."""

import re
from collections.abc import Collection, Mapping

from sumrank_jax.core.errors import InputError

_NUMBERED = re.compile(r"([^0-9]*+)([0-9]++)(?:\.0++)?")  # pandas writes 51 as 51.0 in a column with gaps


def match_queries[V](values: Mapping[str, V], known: Collection[str], source: object) -> dict[str, V]:
    """`values`, with each id spelled as in `known`. An ambiguous match is an error that names `source`."""
    wanted: dict[str, list[tuple[str, str]]] = {}  # number -> (prefix, id) of the known ids that `values` lacks
    for id in known:
        if id not in values and (parts := _parts(id)):
            wanted.setdefault(parts[1], []).append((parts[0], id))
    any_equal = any(id in values for id in known)
    renamed: dict[str, str] = {}  # the known id -> ours
    for id in values if wanted else ():
        if id in known or not (parts := _parts(id)):
            continue
        prefix, number = parts
        for other_prefix, other in wanted.get(number, ()):
            if prefix and other_prefix and prefix != other_prefix:
                continue
            # If other ids match exactly, a different prefix probably means a different query.
            is_guess = any_equal and prefix != other_prefix
            if is_guess or other in renamed or id == next(reversed(renamed.values()), None):
                raise InputError(
                    f"{source}: can't tell whether query {id!r} is {other!r}: write the ids alike in both files"
                )
            renamed[other] = id
    names = {ours: theirs for theirs, ours in renamed.items()}
    return {names.get(id, id): value for id, value in values.items()}


def _parts(id: str) -> tuple[str, str] | None:
    match = _NUMBERED.fullmatch(id)
    return (match[1].lower(), match[2].lstrip("0")) if match else None
