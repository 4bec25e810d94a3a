"""sumrank prepare"""

import argparse

from sumrank_jax.cli._collections import DATA_HELP, DEFAULT_DEPTH, add_collection_options, first_stage
from sumrank_jax.cli._options import Subparsers, add_command, positive
from sumrank_jax.cli._terminal import note


def register(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "prepare", "store a first stage's candidates, to rerank without the corpus", run)
    parser.add_argument("--data", required=True, help=DATA_HELP)
    add_collection_options(parser)
    parser.add_argument(
        "--depth", type=positive, default=DEFAULT_DEPTH, help="candidates for each query (default: %(default)s)"
    )
    parser.add_argument("--output", metavar="FOLDER", required=True, help="where the TFDS dataset goes")


def run(arguments: argparse.Namespace) -> None:
    from sumrank_jax.data.candidates import prepare_candidates
    from sumrank_jax.data.collection import open_collection

    stage = first_stage(arguments)
    collection = open_collection(arguments.data, arguments.split, arguments.topics)
    candidates = prepare_candidates(arguments.output, collection, stage, arguments.depth)
    note(f"{arguments.output} holds the candidates of {len(candidates):,} queries")
