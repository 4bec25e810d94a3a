"""What the two clients of OpenAI-compatible servers share: the key, errors, Retry-After and the count of tokens."""

import email.utils
import functools
import logging
import math
import os
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import openai
from pydantic import BaseModel, ValidationError

from sumrank_jax.core.errors import BackendError, RecipeError
from sumrank_jax.generation import usage
from sumrank_jax.generation.base import Request
from sumrank_jax.generation.remote import RemoteModel, TransientError
from sumrank_jax.generation.remote_options import HTTPOptions

# Fields that some servers reject, each with the word that identifies the error and the field to send instead.
# vLLM on a TPU takes no seed, and OpenAI's newer models want another name for max_tokens.
_REFUSED = {"seed": ("seed", None), "max_tokens": ("max_completion_tokens", "max_completion_tokens")}


class Counts(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    completion_tokens_details: dict[str, Any] | None = None

    def wrote_fewer(self, tokens: int) -> bool:
        return self.completion_tokens is not None and self.completion_tokens < tokens


class Reply(BaseModel):
    usage: Counts | None = None


class _BadRequestError(BackendError):
    pass


class HTTPModel(RemoteModel[openai.OpenAI]):
    settings: HTTPOptions
    _refused = frozenset[str]()  # the fields that this server has been found not to take

    def _connect(self, address: str) -> openai.OpenAI:
        # Plain HTTP needs no trusted certificates, and loading them takes longer than a short request.
        encrypted = address.startswith("https")
        verify = encrypted or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        client = openai.OpenAI(
            base_url=address,
            api_key=self._key or "none",
            timeout=self.settings.timeout,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(verify=verify, trust_env=encrypted),  # no proxy for plain text
        )
        client.organization = client.project = None  # the library reads these from variables meant only for OpenAI
        return client

    @functools.cached_property
    def _key(self) -> str:
        key = os.environ.get(self.settings.key_variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise RecipeError(f"{self.settings.key_variable} has characters that can't be part of a key")
        return key

    def _sampling(self, request: Request) -> dict[str, Any]:
        """A server's default temperature is seldom 0, so one is always sent."""
        return {"temperature": request.temperature} | ({"seed": request.seed % 2**31} if request.temperature else {})

    def _post[R: Reply](self, client: openai.OpenAI, path: str, body: Mapping[str, Any], schema: type[R]) -> R:
        try:
            reply = schema.model_validate_json(self._negotiate(client, path, body, self._refused))
        except ValidationError:
            raise BackendError("the server's reply is no completion") from None
        counts = reply.usage or Counts()
        read, written = counts.prompt_tokens, counts.completion_tokens
        usage.record(self.settings.name, usage.Usage(1, read or 0, written or 0, int(None in (read, written))))
        return reply

    def _negotiate(self, client: openai.OpenAI, path: str, body: Mapping[str, Any], refused: frozenset[str]) -> str:
        """Send `body`, and retry without any field that the server rejects. A success records the rejected fields."""
        sent = {
            name: value
            for field, value in body.items()
            if (name := _REFUSED[field][1] if field in refused else field) and value is not None
        }
        try:
            text = self._send(client, path, sent)
        except _BadRequestError as error:
            if named := {field for field, (word, _) in _REFUSED.items() if field in sent and word in str(error)}:
                return self._negotiate(client, path, body, refused | named)
            raise
        new, self._refused = refused - self._refused, refused | self._refused
        if "seed" in new:
            logging.getLogger(__name__).warning("%s takes no seed, so its samples won't repeat", self.settings.name)
        return text

    def _send(self, client: openai.OpenAI, path: str, body: dict[str, Any]) -> str:
        try:
            return client.post(path, body=body, cast_to=str)
        except openai.APIConnectionError as error:
            raise TransientError(error.message) from None
        except openai.APIStatusError as error:
            status, variable = error.status_code, self.settings.key_variable
            if status in (401, 403):
                cause = f"refused the key in {variable}" if self._key else f"wants a key, and {variable} is not set"
                raise BackendError(f"the server {cause} ({status})") from None
            message = f"HTTP {status}: {error.body}"
            message = (message.replace(self._key, "[key]") if self._key else message)[:500]
            if status in (408, 429) or status >= 500:
                raise TransientError(message, _retry_after(error.response.headers)) from None
            raise (_BadRequestError if status in (400, 422) else BackendError)(message) from None


def _retry_after(headers: Mapping[str, str]) -> float:
    """In seconds, and 0 if the server doesn't say. The header is a number or a date; Azure's is in milliseconds."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if 0 <= (seconds := float(headers.get(name, "")) * unit) < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        date = email.utils.parsedate_tz(headers.get("retry-after", ""))
        return max(email.utils.mktime_tz(date) - time.time(), 0) if date else 0
    return 0
