"""sumrank demo"""

import argparse

from sumrank_jax.cli._imports import heavy_imports
from sumrank_jax.cli._options import Subparsers, add_command, add_recipe_options
from sumrank_jax.cli._terminal import note, one_line, print_hit
from sumrank_jax.core.errors import InputError

QUERY = "how do I make sure cleanup code runs even if an error happens"
DEPTH = 8


def register(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "demo", "rerank the Python reference manual for a question", run)
    parser.add_argument("query", metavar="QUERY", nargs="?", default=QUERY, help="a question of your own")
    add_recipe_options(parser)


def run(arguments: argparse.Namespace) -> None:
    with heavy_imports():
        from pydoc_data.topics import topics

        from sumrank_jax.data.bm25 import bm25_search
        from sumrank_jax.data.records import Document
        from sumrank_jax.pipeline import SumRank

    by_text = {text: Document(name, text) for name, text in topics.items()}  # some pages have two names
    pages = {page.id: page for page in by_text.values()}
    found = [pages[id] for id in bm25_search(pages.values(), {"": arguments.query}, DEPTH)[""]]
    if not found:
        raise InputError("no page of the manual has any of the query's words")
    print(f"Query: {one_line(arguments.query)}\n")
    print(f"First stage: BM25 over {len(pages)} pages of Python's reference manual\n")
    for rank, page in enumerate(found, 1):
        print(f"{rank:2}. {page.id} ({len(page.text.split()):,} words)", flush=True)
    ranking = SumRank.load(arguments.config, arguments.overrides).rank(arguments.query, found)
    if ranking.degraded:
        note(f"this is a fallback's order: {ranking.failure}")
    print("\nReranked, with each page's summary\n")
    for rank, hit in enumerate(ranking, 1):
        print_hit(rank, f"{hit.id} (was {hit.index + 1})", hit.score, hit.summary)
