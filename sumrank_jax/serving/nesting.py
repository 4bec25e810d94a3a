"""Refuse deeply nested JSON before parsing it. Python's parser recurses until the C stack is nearly full."""

import re
from collections.abc import Callable, Coroutine
from typing import Any

import numpy as np
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

MAX_DEPTH = 200
_NOT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)


class ShallowJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            return await handler(_ShallowRequest(request.scope, request.receive))

        return handle


class _ShallowRequest(Request):
    async def json(self) -> Any:
        if _is_too_deep(await self.body()):
            raise HTTPException(422, f"the JSON is nested more than {MAX_DEPTH} levels deep")
        return await super().json()


def _is_too_deep(body: bytes) -> bool:
    if body.count(b"[") + body.count(b"{") <= MAX_DEPTH:
        return False
    brackets = np.frombuffer(_NOT_BRACKETS.sub(b"", body), np.uint8)
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    return bool(steps.cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH)
