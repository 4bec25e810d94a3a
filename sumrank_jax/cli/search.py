"""sumrank search"""

import argparse
import itertools
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sumrank_jax.cli._options import Subparsers, add_command, add_recipe_options, positive
from sumrank_jax.cli._terminal import note, print_hit
from sumrank_jax.core.errors import InputError

if TYPE_CHECKING:
    from sumrank_jax.data.records import Document
    from sumrank_jax.data.text_files import TextFiles
    from sumrank_jax.pipeline import Hit

_SKIPS_NAMED = 5


def register(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "search", "find the files of text that answer a query", run)
    parser.add_argument("query", metavar="QUERY")
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a file of text, or a folder to look through")
    parser.add_argument("--depth", type=positive, default=20, help="files that BM25 passes on (default: %(default)s)")
    parser.add_argument("--top", type=positive, help="results to print (default: all that were reranked)")
    parser.add_argument("--json", action="store_true", help="print a list of {path, score, summary}")
    add_recipe_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from sumrank_jax.core.recipes import load_recipe
    from sumrank_jax.data.text_files import TextFiles
    from sumrank_jax.pipeline import PipelineSettings
    from sumrank_jax.pipeline.request import MAX_DOCUMENT_CHARACTERS, check_request

    settings = load_recipe(PipelineSettings, arguments.config, arguments.overrides)
    query, _ = check_request(arguments.query, [])
    skipped: list[str] = []
    files = TextFiles(arguments.paths, MAX_DOCUMENT_CHARACTERS, lambda error: skipped.append(str(error)))
    try:
        documents = _shortlist(query, files, arguments.depth)
    finally:
        for cause in skipped[:_SKIPS_NAMED]:
            note(f"skipped {cause}")
        if len(skipped) > _SKIPS_NAMED:
            note(f"skipped {len(skipped) - _SKIPS_NAMED:,} more files")
    hits: Sequence[Hit] = ()
    if documents:
        ranking = settings.build().rank(query, documents)
        hits = ranking[: arguments.top]
        if ranking.degraded:
            note(f"this is a fallback's order: {ranking.failure}")
    else:
        note("no file has any of the query's words")
    if arguments.json:
        print(json.dumps([{"path": hit.id, "score": hit.score, "summary": hit.summary} for hit in hits], indent=2))
    else:
        for rank, hit in enumerate(hits, 1):
            print_hit(rank, hit.id, hit.score, hit.summary)


def _shortlist(query: str, files: "TextFiles", depth: int) -> list["Document"]:
    """BM25's best. Where all files fit, those that share no word with the query follow: the model may know better."""
    from sumrank_jax.data.bm25 import bm25_search

    stream = iter(files)
    first = {document.id: document for document in itertools.islice(stream, depth + 1)}
    if not first:
        raise InputError("there are no files of text to search")
    ids = bm25_search(itertools.chain(first.values(), stream), {"": query}, depth)[""]
    if len(first) <= depth:
        ids = list(dict.fromkeys([*ids, *first]))
    return [first.get(id) or files.read(id) for id in ids]
