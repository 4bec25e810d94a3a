"""sumrank experiment"""

import argparse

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


def run(arguments: argparse.Namespace) -> None:
    from etils import epath

    from sumrank_jax.experiments.plan import Plan
    from sumrank_jax.experiments.run import run_experiment

    output, work = epath.Path(arguments.output), arguments.work and epath.Path(arguments.work)
    print(run_experiment(Plan.load(arguments.config, arguments.overrides), output, work, note))
    note(f"the report is {output / 'report.html'}")
