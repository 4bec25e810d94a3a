"""sumrank train"""

import argparse

from sumrank_jax.cli._options import Subparsers, add_command, add_recipe_options, positive
from sumrank_jax.core.errors import InputError

STAGES = ("teach", "sft", "lists", "grpo", "all", "ranker")


def register(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "train", "train a summarizer or a listwise ranker; the same command resumes", run)
    parser.add_argument(
        "stage", choices=STAGES, help="`all` runs ranker (if the recipe has one), teach, sft, lists and grpo"
    )
    add_recipe_options(parser, default=None)
    parser.add_argument("--output", metavar="FOLDER", help="on several hosts, one that they share, such as gs://...")
    parser.add_argument("--distributed", action="store_true", help="join the other processes of a pod or a Slurm job")
    parser.add_argument("--dry-run", action="store_true", help="print the memory that each device needs, and stop")
    parser.add_argument("--devices", type=positive, help="for --dry-run: how many accelerators (default: those here)")


def run(arguments: argparse.Namespace) -> None:
    if not (arguments.output or arguments.dry_run):
        raise InputError("give --output FOLDER, or --dry-run")
    if arguments.devices and not arguments.dry_run:
        raise InputError("--devices is for --dry-run: set train.policy.mesh to choose devices")
    from etils import epath

    from sumrank_jax.core.recipes import load_recipe
    from sumrank_jax.training import hosts
    from sumrank_jax.training.run import Training, TrainSettings

    if arguments.distributed:
        hosts.connect()
    settings = load_recipe(TrainSettings, arguments.config, arguments.overrides, "train")
    if arguments.dry_run:
        from sumrank_jax.training.memory import memory_report

        print(memory_report(settings, arguments.devices))
        return
    getattr(Training(settings, epath.Path(arguments.output)), arguments.stage)()
    print(epath.Path(arguments.output) / ("grpo" if arguments.stage == "all" else arguments.stage))
