"""The API's JSON responses."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Escaped to ASCII, so that a lone surrogate in a request can be sent back."""
    return Response(json.dumps(content), status, headers, "application/json")


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response({"message": message}, status, headers)
