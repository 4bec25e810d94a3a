"""The HTTP API: Cohere's rerank routes, health, metrics and a page to try it."""

import asyncio
import hmac
import json
import os
import socket
import time
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

import prometheus_client
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sumrank_jax.core.errors import InputError
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.serving.batcher import QueueFullError
from sumrank_jax.serving.metrics import Metrics
from sumrank_jax.serving.schema import RerankRequest
from sumrank_jax.serving.service import RerankService
from sumrank_jax.serving.settings import ApiSettings
from sumrank_jax.serving.sockets import address_of, is_loopback

KEY_VARIABLE = "SUMRANK_API_KEY"
RERANK_PATHS = ("/v1/rerank", "/v2/rerank", "/rerank")
PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_SPARE_REQUESTS = 16
_OPEN_PATHS = {*PAGE_FILES, "/health"}
_PAGE_POLICY = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}


def serve(
    pipeline: PipelineSettings, settings: ApiSettings, bound: socket.socket, announce: Callable[[str], None]
) -> None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not key and not is_loopback(bound):
        raise InputError(f"other machines can reach {address_of(bound)}: set {KEY_VARIABLE} to a key for them to send")
    service = RerankService(pipeline.build(), settings)
    service.warm_up()
    # Clients reuse an idle connection for 5 s, and a server that closes it at that same moment fails their request.
    config = uvicorn.Config(create_app(service, key), log_level="warning", timeout_keep_alive=75)
    bound.listen(config.backlog)
    announce(f"ready at http://{address_of(bound)}")
    uvicorn.Server(config).run([bound])


def create_app(service: RerankService, key: str = "") -> FastAPI:
    app = FastAPI(title="SumRank", docs_url=None, redoc_url=None)  # those pages load scripts from other hosts
    settings, metrics = service.settings, service.metrics

    async def rerank(body: RerankRequest, request: Request) -> Response:
        try:
            ranking = await _while_connected(
                request, service.rank(body.query, body.read_documents(settings.max_documents))
            )
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        except QueueFullError:
            raise HTTPException(429, f"{settings.max_queue} requests are waiting", {"Retry-After": "1"}) from None
        return _json(body.reply(ranking, settings.max_per_source))

    for path in RERANK_PATHS:
        app.post(path)(rerank)
    for path, (name, media_type) in PAGE_FILES.items():
        app.get(path, include_in_schema=False)(_page_file(name, media_type))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "degraded" if service.failure else "ok"}

    @app.get("/metrics")
    async def report() -> Response:
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.exception_handler(StarletteHTTPException)
    async def refuse(request: Request, error: StarletteHTTPException) -> Response:
        return _json({"message": error.detail}, error.status_code, error.headers)

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(request: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return _json({"message": "send a JSON object, with Content-Type: application/json"}, 422)
        problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:5]]
        return _json({"message": "; ".join(problems)}, 422)

    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=int(settings.max_body_mib * 2**20))
    app.add_middleware(_limit_requests, most=2 * settings.max_queue + _SPARE_REQUESTS)
    if key:
        app.add_middleware(_require_key, key=key)
    app.add_middleware(_measure, metrics=metrics)
    return app


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
    """In ASCII, so that half of a surrogate pair goes back as it came."""
    return Response(json.dumps(content), status, headers, "application/json")


def _page_file(name: str, media_type: str) -> Callable[[], Response]:
    content = (resources.files(__package__) / "page" / name).read_bytes()
    return lambda: Response(content, headers=_PAGE_POLICY, media_type=media_type)


async def _while_connected[T](request: Request, work: Awaitable[T]) -> T:
    """Gives up `work` when its client leaves, so that retries don't pile up behind requests that nobody waits for."""
    task, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(499, "the client left")
        return task.result()
    finally:
        task.cancel()
        leaving.cancel()


def _require_key(app: ASGIApp, key: str) -> ASGIApp:
    """A middleware, so that a stranger's body is never read."""
    refusal = _json({"message": "send the key as Authorization: Bearer KEY"}, 401, {"WWW-Authenticate": "Bearer"})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and scope["path"] not in _OPEN_PATHS:
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), key.encode()):
                return await refusal(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


def _limit_requests(app: ASGIApp, most: int) -> ASGIApp:
    """The queue counts a request only once its body is in memory. This refuses one before its body is read."""
    refusal, held = _json({"message": f"{most} requests are in progress"}, 429, {"Retry-After": "1"}), 0

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal held
        if scope.get("path") not in RERANK_PATHS:
            return await app(scope, receive, send)
        held += 1
        try:
            return await (refusal if held > most else app)(scope, receive, send)
        finally:
            held -= 1

    return limited


def _measure(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    async def measured(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") not in RERANK_PATHS:
            return await app(scope, receive, send)
        start = time.perf_counter()

        async def record(message: Message) -> None:
            if message["type"] == "http.response.start":
                metrics.requests.labels(message["status"]).inc()
                if message["status"] == 200:
                    metrics.seconds.observe(time.perf_counter() - start)
            await send(message)

        try:
            return await app(scope, receive, record)
        except Exception:
            metrics.requests.labels(500).inc()
            raise

    return measured
