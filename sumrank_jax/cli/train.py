"""sumrank train"""

import argparse

from sumrank_jax.cli._imports import heavy_imports
from sumrank_jax.cli._options import Subparsers, add_command, add_recipe_options, positive
from sumrank_jax.core.errors import InputError

STAGES = ("all", "label", "marked", "reader", "orders", "ranker", "teach", "sft", "lists", "grpo")


def register(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "train", "train a reader, summarizer or ranker; the same command resumes", run)
    parser.add_argument(
        "stage", choices=STAGES, help="`all` runs each of the others that the recipe has, in this order"
    )
    add_recipe_options(parser, default=None)
    parser.add_argument("--output", metavar="FOLDER", help="on several hosts, one that they share, such as gs://...")
    parser.add_argument(
        "--keep", action="store_true", help="use stored work although the code that made it has changed"
    )
    parser.add_argument("--distributed", action="store_true", help="join the other processes of a pod or a Slurm job")
    parser.add_argument("--dry-run", action="store_true", help="print the memory that each device needs, and stop")
    parser.add_argument("--devices", type=positive, help="for --dry-run: how many accelerators (default: those here)")


def run(arguments: argparse.Namespace) -> None:
    if not (arguments.output or arguments.dry_run):
        raise InputError("give --output FOLDER, or --dry-run")
    if arguments.devices and not arguments.dry_run:
        raise InputError("--devices is for --dry-run: set train.policy.mesh to choose devices")
    with heavy_imports():
        from etils import epath

        from sumrank_jax.training import hosts
        from sumrank_jax.training.run import Training, TrainSettings

    if arguments.distributed:
        hosts.connect()
    settings = TrainSettings.load(arguments.config, arguments.overrides)
    if arguments.dry_run:
        from sumrank_jax.training.memory import memory_report

        print(memory_report(settings, arguments.devices))
        return
    training, last = Training(settings, epath.Path(arguments.output), arguments.keep), arguments.stage
    if last == "all":
        last = training.all()[-1]
    else:
        training.run(last)
    print(training.folder(last))
