"""The gRPC server. It compiles before it listens, and finishes accepted requests before it exits."""

import asyncio
import signal
import socket
from collections.abc import Callable

from sumrank_jax.generation.jetstream_client import grpc
from sumrank_jax.serving.jetstream.engine import JetStreamEngine
from sumrank_jax.serving.jetstream.hosted import Hosted
from sumrank_jax.serving.jetstream.workarounds import Driver, Orchestrator
from sumrank_jax.serving.settings import JetStreamServerSettings
from sumrank_jax.serving.sockets import address_of


def serve(hosted: Hosted, bound: socket.socket, announce: Callable[[str], None]) -> None:
    engine = JetStreamEngine(hosted.model.build(), hosted.context_length)
    engine.warm_up(hosted.settings.warm_tokens)
    address = address_of(bound)
    bound.close()  # gRPC makes its own socket
    asyncio.run(_serve(engine, hosted.settings, address, announce))


async def _serve(
    engine: JetStreamEngine, settings: JetStreamServerSettings, address: str, announce: Callable[[str], None]
) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    # By default a second server could share the port, and get some of this one's clients.
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    driver = Driver(engine, settings.max_queue)
    try:
        Orchestrator(driver).add_to(server)
        server.add_insecure_port(address)
        await server.start()
        announce(f"ready at {address}")
        await stopping.wait()
        announce("finishing the prompts that were accepted")
        await server.stop(settings.drain_seconds)
    finally:
        driver.stop()
