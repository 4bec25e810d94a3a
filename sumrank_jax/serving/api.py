"""The HTTP API: the rerank routes, health, metrics and a page to try it."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import prometheus_client
import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from sumrank_jax.core.errors import InputError
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.serving import guards, page, schema
from sumrank_jax.serving.metrics import measure
from sumrank_jax.serving.nesting import ShallowJsonRoute
from sumrank_jax.serving.replies import error_response, json_response
from sumrank_jax.serving.scheduler import QueueFullError
from sumrank_jax.serving.service import RerankService
from sumrank_jax.serving.settings import ApiSettings
from sumrank_jax.serving.sockets import address_of, drop_stalled_readers, is_loopback

KEY_VARIABLE = "SUMRANK_API_KEY"


def serve(
    pipeline: PipelineSettings, settings: ApiSettings, bound: socket.socket, announce: Callable[[str], None]
) -> None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not key and not is_loopback(bound):
        raise InputError(f"other machines can reach {address_of(bound)}: set {KEY_VARIABLE} to a key for them to send")
    service = RerankService(pipeline.build(), settings)
    service.warm_up()
    # Clients reuse an idle connection for 5 s. Closing it at that same moment would fail their request.
    config = uvicorn.Config(create_app(service, key), log_level="warning", timeout_keep_alive=75)
    drop_stalled_readers(bound, settings.stall_timeout)
    bound.listen(config.backlog)
    announce(f"ready at http://{address_of(bound)}")
    uvicorn.Server(config).run([bound])


def create_app(service: RerankService, key: str = "") -> FastAPI:
    app = FastAPI(title="SumRank", docs_url=None, redoc_url=None)  # those pages load scripts from other hosts
    app.router.route_class = ShallowJsonRoute
    settings, metrics = service.settings, service.metrics

    async def rerank(body: schema.CohereRequest | schema.TeiRequest, request: Request) -> Response:
        ranking = await _while_connected(request, service.rank(body.query, body.read_documents(settings.max_documents)))
        headers = {"SumRank-Degraded": "true"} if ranking.degraded else None  # TEI's reply has no place for it
        return json_response(body.reply(ranking, settings.max_per_source), headers=headers)

    @app.post("/v1/rerank")
    @app.post("/v2/rerank")
    async def rerank_as_cohere(body: schema.CohereRequest, request: Request) -> Response:
        return await rerank(body, request)

    @app.post("/rerank")
    async def rerank_as_tei_or_infinity(
        body: Annotated[schema.TeiOrInfinityRequest, Body()], request: Request
    ) -> Response:
        return await rerank(body, request)

    @app.get("/models")
    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        model = {"id": schema.MODEL, "object": "model", "capabilities": ["rerank"], "stats": {}}
        return {"object": "list", "data": [model]}

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "degraded" if service.failure else "ok"}

    @app.get("/metrics")
    async def report() -> Response:
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return error_response(error.status_code, error.detail, error.headers)

    @app.exception_handler(InputError)
    async def refuse_input(request: Request, error: InputError) -> Response:
        return error_response(422, str(error))

    @app.exception_handler(QueueFullError)
    async def refuse_for_now(request: Request, error: QueueFullError) -> Response:
        return error_response(429, f"{settings.max_queue} requests are waiting", {"Retry-After": "1"})

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(request: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return error_response(422, "send a JSON object, with Content-Type: application/json")
        return error_response(422, "; ".join(map(schema.describe, error.errors()[:5])))

    app.include_router(page.routes(settings, needs_key=bool(key)))
    app.add_middleware(guards.limit_uploads, settings)
    if key:
        app.add_middleware(guards.require_key, key, {*page.OPEN_PATHS, "/health"})
    else:
        app.add_middleware(guards.require_local, settings.allowed_hosts)
    app.add_middleware(measure, metrics, {"/v1/rerank", "/v2/rerank", "/rerank"})
    return app


async def _while_connected[T](request: Request, work: Awaitable[T]) -> T:
    """Cancel `work` if its client disconnects, so that retries don't queue behind requests that nobody waits for."""
    task, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(499, "the client left")
        return task.result()
    finally:
        task.cancel()
        leaving.cancel()
