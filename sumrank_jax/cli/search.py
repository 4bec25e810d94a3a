"""sumrank search"""

import argparse
import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sumrank_jax.cli._imports import heavy_imports
from sumrank_jax.cli._options import Subparsers, add_command, add_recipe_options, positive
from sumrank_jax.cli._terminal import describe, note, print_hit

if TYPE_CHECKING:
    from sumrank_jax.pipeline import Hit

_NAMED_FOR_A_CAUSE = 5


def register(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "search", "find the files that answer a query", run)
    parser.add_argument("query", metavar="QUERY")
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a folder, or a file of text, HTML, PDF, DOCX or RTF")
    parser.add_argument("--depth", type=positive, default=20, help="files that BM25 passes on (default: %(default)s)")
    parser.add_argument("--top", type=positive, help="results to print (default: all that were reranked)")
    parser.add_argument("--json", action="store_true", help="print a list of {path, score, summary, quotes}")
    parser.add_argument("--no-cache", action="store_true", help="read every file anew, and keep none of its text")
    add_recipe_options(parser)


def run(arguments: argparse.Namespace) -> None:
    with heavy_imports():
        from sumrank_jax.core.recipes import load_recipe
        from sumrank_jax.data.search import search_files
        from sumrank_jax.pipeline import PipelineSettings
        from sumrank_jax.pipeline.request import check_request

    settings = load_recipe(PipelineSettings, arguments.config, arguments.overrides)
    query, _ = check_request(arguments.query, [])
    skipped: list[Exception] = []
    try:
        documents = search_files(query, arguments.paths, arguments.depth, skipped.append, not arguments.no_cache)
    finally:
        _note_skipped(skipped)
    hits: Sequence[Hit] = ()
    if documents:
        hits = ranking = settings.build().rank(query, documents, top_n=arguments.top)
        if ranking.degraded:
            note(f"this is a fallback's order: {ranking.failure}")
    else:
        note("no file has any of the query's words")
    if arguments.json:
        print(json.dumps(list(map(_as_json, hits)), indent=2))
    else:
        for rank, hit in enumerate(hits, 1):
            print_hit(rank, hit.id, hit.score, *(_placed_quotes(hit) or [hit.summary]))


def _as_json(hit: "Hit") -> dict[str, object]:
    from sumrank_jax.data.documents import locate

    quotes = [{"start": start, "end": end} | locate(hit.document, start) for start, end in hit.quotes]
    return {"path": hit.id, "score": hit.score, "summary": hit.summary, "quotes": quotes}


def _placed_quotes(hit: "Hit") -> list[str]:
    """Each run of quotes that touch, after its place in the file."""
    from sumrank_jax.data.documents import locate

    text, runs, last = hit.document.text, list[str](), 0
    for start, end in hit.quotes:
        if runs and not text[last:start].strip():
            runs[-1] += text[last:end]
        else:
            kind, value = next(iter(locate(hit.document, start).items()))
            place = f"{value:.80}" if kind == "section" else f"{kind} {value}"
            runs.append(f"[{place}] {text[start:end]}")
        last = end
    return runs


def _note_skipped(errors: list[Exception]) -> None:
    """A few files for each cause, so that a folder's many images don't hide its one scanned PDF."""
    by_cause: dict[str, list[str]] = {}
    for error in errors:
        message = describe(error)
        cause = re.split(r"(?<=\w)/| \(", message.partition(": ")[2])[0]  # without a MIME subtype, or a library's words
        by_cause.setdefault(cause, []).append(message)
    for cause, messages in by_cause.items():
        for message in messages[:_NAMED_FOR_A_CAUSE]:
            note(f"skipped {message}")
        if more := len(messages[_NAMED_FOR_A_CAUSE:]):
            note(f"skipped {more:,} more: {cause}")
