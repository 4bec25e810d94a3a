"""Middleware that refuses a request before or while its body is read."""

import asyncio
import hmac
import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sumrank_jax.serving.replies import error_response
from sumrank_jax.serving.settings import ApiSettings

_SLOWEST_UPLOAD = 16 << 10  # bytes a second


def require_key(app: ASGIApp, key: str, open_paths: Collection[str]) -> ASGIApp:
    refused = error_response(401, "send the key as Authorization: Bearer KEY", {"WWW-Authenticate": "Bearer"})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and scope["path"] not in open_paths:
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), key.encode()):
                return await refused(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


def require_local(app: ASGIApp, allowed_hosts: Collection[str]) -> ASGIApp:
    """Refuse foreign Host and Origin headers.

    Any web page can make its visitor's browser call a loopback port, and read the reply by DNS rebinding.
    """
    names = {"localhost", *(host.lower() for host in allowed_hosts)}

    def is_local(url: str) -> bool:
        try:
            host = urlsplit(url).hostname or ""
            return host in names or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            for name, prefix in (("Host", "//"), ("Origin", "")):
                if name in headers and not is_local(prefix + headers[name]):
                    remedy = "set SUMRANK_API_KEY, or add its name to serve.api.allowed_hosts"
                    message = f"a server without a key refuses the {name} {headers[name]!r:.200}: {remedy}"
                    return await error_response(403, message)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


def limit_uploads(app: ASGIApp, settings: ApiSettings) -> ASGIApp:
    """Limit each body's size and upload time, and the total bytes of all bodies in progress.

    Bytes are counted as they arrive, so a stalled upload holds only what it has sent.
    """
    limit, timeout, held = settings.max_body_bytes, settings.stall_timeout, 0
    budget = (settings.max_queue + 2) * limit  # the queue, the running request, and one that the cache answers

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal held
        if scope["type"] != "http":
            return await app(scope, receive, send)
        now = asyncio.get_running_loop().time
        size, deadline, complete = 0, now() + timeout, False

        def check_size(size: int) -> None:
            if size > limit:
                raise HTTPException(413, f"the request is larger than the limit of {settings.max_body_mib:g} MiB")

        async def receive_body() -> Message:
            nonlocal held, size, deadline, complete
            if complete:
                return await receive()  # waits for the client to leave
            check_size(int(Headers(scope=scope).get("content-length", 0)))
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"the upload stalled for {timeout:g} s", {"Connection": "close"}) from None
            count, complete = len(message.get("body", b"")), not message.get("more_body")
            size, held = size + count, held + count
            deadline = min(deadline + count / _SLOWEST_UPLOAD, now() + timeout)  # so a slow trickle times out too
            check_size(size)
            if held > budget:
                raise HTTPException(429, "too many uploads are in progress", {"Retry-After": "1"})
            return message

        try:
            return await app(scope, receive_body, send)
        finally:
            held -= size

    return limited
