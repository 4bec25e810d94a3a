"""Options that several commands share."""

import argparse
from collections.abc import Callable

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def add_command(
    subparsers: Subparsers, name: str, summary: str, command: Callable[..., None]
) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(name, help=summary, description=summary)
    parser.set_defaults(command=command)
    return parser


def add_recipe_options(parser: argparse.ArgumentParser, default: str | None = "default") -> None:
    """Gives `arguments.config` and `arguments.overrides`. Without a default, --config is required."""
    parser.add_argument(
        "--config",
        metavar="RECIPE",
        default=default,
        required=default is None,
        help="a recipe's name, or a YAML file" + (" (default: %(default)s)" if default else ""),
    )
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        dest="overrides",
        action="append",
        default=[],
        help="change one of the recipe's settings; may be repeated",
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, found {text!r}")
    return int(text)
