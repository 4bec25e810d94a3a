"""sumrank export"""

import argparse

from sumrank_jax.cli._imports import heavy_imports
from sumrank_jax.cli._options import Subparsers, add_command


def register(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "export", "write a trained model as a Hugging Face folder", run)
    parser.add_argument("model", metavar="CHECKPOINT", help="a checkpoint, a stage's folder or a training folder")
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--adapter", action="store_true", help="write the LoRA adapter alone, in PEFT's format")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="(default: %(default)s)")


def run(arguments: argparse.Namespace) -> None:
    with heavy_imports():
        from sumrank_jax.training.export import export

    export(arguments.model, arguments.folder, arguments.adapter, arguments.dtype)
    print(arguments.folder)
