"""The page's files, and the routes that only it calls."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.documents import parse_document
from sumrank_jax.serving.replies import json_response
from sumrank_jax.serving.settings import ApiSettings

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "dom", "server", "input", "results")},
}
OPEN_PATHS = (*_FILES, "/page/settings", "/page/example")
_POLICY = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}

_EXAMPLE_QUERY = "How do I make sure that cleanup code runs even if an error happens?"
_EXAMPLE_TOPICS = {
    "raise": "The raise statement",
    "import": "The import statement",
    "exceptions": "Exceptions",
    "formatstrings": "Format string syntax",
    "try": "The try statement",
    "assert": "The assert statement",
}


def routes(settings: ApiSettings, needs_key: bool) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    reader = ThreadPoolExecutor(1, "files")  # one at a time, since a file can unpack to hundreds of megabytes
    for path, (name, media_type) in _FILES.items():
        router.get(path)(_file(name, media_type))

    @router.get("/page/settings")
    async def describe() -> dict[str, Any]:
        return {"needsKey": needs_key, "maxBytes": settings.max_body_bytes, "maxDocuments": settings.max_documents}

    @router.get("/page/example")
    async def example() -> dict[str, Any]:
        """Pages of Python's reference manual, which ship with Python."""
        from pydoc_data.topics import topics

        documents = [{"name": name, "text": topics[topic]} for topic, name in _EXAMPLE_TOPICS.items()]
        return {"query": _EXAMPLE_QUERY, "documents": documents}

    @router.post("/page/read")
    async def read(name: str, request: Request) -> Response:
        try:
            data = await request.body()
        except ClientDisconnect:
            raise HTTPException(499, "the client left") from None
        try:
            document = await asyncio.wrap_future(reader.submit(parse_document, name, data))
        except InputError as error:
            raise InputError(str(error).removeprefix(f"{name}: ")) from None
        return json_response({"title": document.title, "text": document.text})

    return router


def _file(name: str, media_type: str) -> Callable[[], Response]:
    content = (resources.files(__package__) / name).read_bytes()
    return lambda: Response(content, headers=_POLICY, media_type=media_type)
