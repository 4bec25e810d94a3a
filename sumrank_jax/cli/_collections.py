"""The options that choose a collection and its first stage."""

import argparse
from typing import TYPE_CHECKING

from sumrank_jax.core.errors import InputError

if TYPE_CHECKING:
    from sumrank_jax.data.first_stage import FirstStage

DEFAULT_DEPTH = 100
DATA_HELP = "a BEIR folder, dl19 to dl23, msmarco, fairytaleqa, qmsum, squad, trials, wice, toy or an ir_datasets id"


def add_collection_options(parser: argparse.ArgumentParser) -> None:
    queries = parser.add_mutually_exclusive_group()
    queries.add_argument("--split", help="which of the collection's queries (default: test)")
    queries.add_argument("--topics", metavar="FILE", help="queries to use in place of the collection's")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--run", metavar="FILE", help="take the candidates from this TREC run")
    source.add_argument("--first-stage", choices=["bm25s", "pyserini"], help="or retrieve them (default: bm25s)")
    parser.add_argument("--index", help="for pyserini: an index's folder, a prebuilt index's name, or `own`")


def refuse_collection_options(arguments: argparse.Namespace, source: str) -> None:
    for name in ("split", "topics", "run", "first_stage", "index"):
        if getattr(arguments, name):
            raise InputError(f"--{name.replace('_', '-')} doesn't apply to {source}")


def first_stage(arguments: argparse.Namespace) -> "FirstStage":
    from sumrank_jax.data.first_stage import Bm25sSettings, PyseriniSettings, RunFileSettings

    if arguments.first_stage == "pyserini":
        return PyseriniSettings(index=arguments.index)
    if arguments.index:
        raise InputError("--index needs --first-stage pyserini")
    return RunFileSettings(path=arguments.run) if arguments.run else Bm25sSettings()
