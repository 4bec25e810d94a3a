"""sumrank experiment"""

import argparse

from sumrank_jax.cli._imports import heavy_imports
from sumrank_jax.cli._options import Subparsers, add_command, add_recipe_options
from sumrank_jax.cli._terminal import note


def register(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "experiment", "compare systems on datasets; the same command resumes", run)
    add_recipe_options(parser, default=None)
    parser.add_argument("--output", metavar="FOLDER", required=True, help="for the runs, tables and report")
    parser.add_argument(
        "--work",
        metavar="FOLDER",
        help="for summaries, rankings and trained models, which experiments can share (default: work, in --output)",
    )
    parser.add_argument(
        "--keep", action="store_true", help="use stored work although the code that made it has changed"
    )
    parser.add_argument(
        "--distributed", action="store_true", help="split the queries among the processes of a pod or a Slurm job"
    )


def run(arguments: argparse.Namespace) -> None:
    with heavy_imports():
        from etils import epath

        from sumrank_jax.experiments.plan import Plan
        from sumrank_jax.experiments.run import run_experiment
        from sumrank_jax.training import hosts

    if arguments.distributed:
        hosts.connect()
    output, work = epath.Path(arguments.output), arguments.work and epath.Path(arguments.work)
    plan = Plan.load(arguments.config, arguments.overrides)
    tables = run_experiment(plan, output, work, note if hosts.is_leader() else lambda _: None, arguments.keep)
    if hosts.is_leader():
        print(tables)
        note(f"the report is {output / 'report.html'}")
