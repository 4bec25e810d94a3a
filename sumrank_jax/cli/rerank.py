"""sumrank rerank"""

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sumrank_jax.cli._collections import (
    DATA_HELP,
    DEFAULT_DEPTH,
    add_collection_options,
    first_stage,
    refuse_collection_options,
)
from sumrank_jax.cli._imports import heavy_imports
from sumrank_jax.cli._options import Subparsers, add_command, add_recipe_options, positive
from sumrank_jax.cli._terminal import note
from sumrank_jax.core.errors import InputError

if TYPE_CHECKING:
    from sumrank_jax.data.candidates import Candidates


def register(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "rerank", "rerank a collection's candidates, or a file of requests", run)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", help=f"a folder from `prepare`, {DATA_HELP}")
    source.add_argument("--requests", metavar="FILE", help="JSON lines in rank_llm's format")
    parser.add_argument(
        "--output", metavar="FILE", required=True, help="a TREC run, or the requests in their new order"
    )
    add_collection_options(parser)
    parser.add_argument(
        "--depth",
        type=positive,
        help=f"candidates to rerank for each query (default: {DEFAULT_DEPTH}, or all that are prepared or requested)",
    )
    parser.add_argument("--batch", type=positive, default=8, help="queries ranked and saved together (default: 8)")
    parser.add_argument(
        "--distributed", action="store_true", help="share the queries with the other processes of a pod or a Slurm job"
    )
    add_recipe_options(parser)


def run(arguments: argparse.Namespace) -> None:
    with heavy_imports():
        from sumrank_jax.cli._reranking import candidate_jobs, request_jobs, rerank
        from sumrank_jax.core.recipes import load_recipe
        from sumrank_jax.pipeline import PipelineSettings
        from sumrank_jax.training import hosts

    if arguments.distributed:
        hosts.connect()
    with hosts.together():
        _check_output(arguments)
        settings = load_recipe(PipelineSettings, arguments.config, arguments.overrides)
        if arguments.requests:
            refuse_collection_options(arguments, "--requests")
            jobs = request_jobs(arguments.requests, arguments.depth)
        else:
            jobs = candidate_jobs(_candidates(arguments), arguments.depth)
    rerank(settings, jobs, arguments.output, arguments.batch, summaries=bool(arguments.requests))


def _check_output(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if not os.path.basename(output) or os.path.isdir(output):
        raise InputError(f"--output {output}: expected the name of a file")
    for name in ("requests", "run", "topics", "config"):
        path = getattr(arguments, name)
        if path and os.path.isfile(path) and os.path.exists(output) and os.path.samefile(path, output):
            raise InputError(f"--output {output} would overwrite --{name}")


def _candidates(arguments: argparse.Namespace) -> Sequence["Candidates"]:
    from sumrank_jax.data.candidates import RunCandidates, read_candidates
    from sumrank_jax.data.collection import open_collection
    from sumrank_jax.data.stored import is_stored

    if is_stored(arguments.data):
        refuse_collection_options(arguments, "prepared candidates")
        return read_candidates(arguments.data)
    stage = first_stage(arguments)
    collection = open_collection(arguments.data, arguments.split, arguments.topics)
    retrieved = stage.retrieve(collection, arguments.depth or DEFAULT_DEPTH)
    if empty := sum(not ids for ids in retrieved.values()):
        note(f"the first stage has no candidates for {empty:,} of the {len(retrieved):,} queries")
    return RunCandidates(collection, retrieved)
