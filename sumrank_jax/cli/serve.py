"""sumrank serve"""

import argparse

from sumrank_jax.cli._imports import heavy_imports
from sumrank_jax.cli._options import Subparsers, add_command, add_recipe_options
from sumrank_jax.cli._terminal import note


def register(subparsers: Subparsers) -> None:
    summary = "serve a recipe over HTTP, or one of its models through JetStream"
    servers = subparsers.add_parser("serve", help=summary, description=summary).add_subparsers(
        metavar="SERVER", required=True
    )
    api = add_command(servers, "api", "serve the rerank API of Cohere, TEI and Infinity, and a page to try it", run_api)
    jetstream = add_command(servers, "jetstream", "host a recipe's language model over JetStream's gRPC", run_jetstream)
    for parser, port in ((api, "8000"), (jetstream, "the one that the recipe's client calls, or 9000")):
        add_recipe_options(parser)
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument("--port", type=_port, help=f"0 takes a free one (default: {port})")
    api.set_defaults(port=8000)


def run_api(arguments: argparse.Namespace) -> None:
    with heavy_imports():
        from sumrank_jax.core.recipes import load_recipe
        from sumrank_jax.pipeline import PipelineSettings
        from sumrank_jax.serving.api import serve
        from sumrank_jax.serving.settings import ServeSettings
        from sumrank_jax.serving.sockets import claim

    pipeline = load_recipe(PipelineSettings, arguments.config, arguments.overrides)
    settings = load_recipe(ServeSettings, arguments.config, arguments.overrides, "serve").api
    serve(pipeline, settings, claim(arguments.host, arguments.port), note)


def run_jetstream(arguments: argparse.Namespace) -> None:
    with heavy_imports():
        from sumrank_jax.serving.jetstream.hosted import Hosted
        from sumrank_jax.serving.jetstream.server import serve
        from sumrank_jax.serving.sockets import address_of, claim, is_loopback

    hosted = Hosted.load(arguments.config, arguments.overrides)
    bound = claim(arguments.host, hosted.port if arguments.port is None else arguments.port)
    if not is_loopback(bound):
        note(f"JetStream has no keys and no encryption: whoever can reach {address_of(bound)} can use the model")
    note(f"loading {hosted.model.name}")
    serve(hosted, bound, note)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, found {text!r}")
    return int(text)
