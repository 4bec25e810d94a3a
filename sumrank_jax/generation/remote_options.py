"""Options for connecting to a remote model and sending it requests."""

from typing import Annotated, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sumrank_jax.core.settings import Settings
from sumrank_jax.generation.base import Ability


def _host_and_port(address: str) -> str:
    parts = urlsplit(f"//{address}")
    if parts.netloc != address or "@" in address or not (parts.hostname and parts.port):
        raise ValueError("expected HOST:PORT")
    return address


def _base_url(address: str) -> str:
    parts = urlsplit(address if "://" in address else f"http://{address}")
    if "@" in parts.netloc or parts.query:
        raise ValueError("an address is saved with a run, so it can't hold a key: set key_variable instead")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected HOST:PORT or a URL such as https://HOST/v1")
    return parts._replace(path=parts.path.rstrip("/") or "/v1").geturl()


def _chat_url(address: str) -> str:
    url = _base_url(address)
    if "://" not in address and urlsplit(url).port in (None, 443):
        raise ValueError("start the address with https://, or the key and the documents would be sent unencrypted")
    return url.removesuffix("/chat/completions")


def _extra_fields(fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if own := fields.keys() & {"model", "messages", "max_tokens", "max_completion_tokens", "stream", "n"}:
        raise ValueError(f"the client decides {', '.join(sorted(own))}")
    return fields


class RemoteOptions(Settings):
    abilities: ClassVar[frozenset[Ability]] = frozenset()

    name: str  # the hosted model, for its tokenizer and training prompt; its weights aren't downloaded
    addresses: tuple[str, ...]  # servers of that one model
    context_length: PositiveInt | None = None  # the server's, where that is less than the model's
    # Change this when a server that can't identify its weights gets new ones, so that stored results are recomputed.
    version: str = ""
    concurrency: PositiveInt = 256  # prompts in flight to each address
    timeout: PositiveFloat = 600  # seconds for one prompt, its wait in the server's queue included
    retries: NonNegativeInt = 5  # after pauses that double from 0.5 s up to 30 s
    max_retry_after: NonNegativeFloat = 120  # seconds; if a server asks for a longer wait, the call fails at once


class JetStreamOptions(RemoteOptions):
    addresses: tuple[Annotated[str, AfterValidator(_host_and_port)], ...] = Field(("127.0.0.1:9000",), min_length=1)


class HTTPOptions(RemoteOptions):
    abilities: ClassVar[frozenset[Ability]] = frozenset(["sample"])

    # The environment variable with the key. Not OPENAI_API_KEY, whose key is seldom meant for these servers.
    key_variable: str = Field("SUMRANK_OPENAI_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")


class OpenAIOptions(HTTPOptions):
    addresses: tuple[Annotated[str, AfterValidator(_base_url)], ...] = Field(min_length=1)
    concurrency: PositiveInt = 64
    served_name: str | None = None  # what the server calls the model, if not `name`


class ChatOptions(HTTPOptions):
    name: str  # what the server calls the model
    addresses: tuple[Annotated[str, AfterValidator(_chat_url)], ...] = Field(min_length=1)
    context_length: PositiveInt = 32_768  # in estimated tokens
    concurrency: PositiveInt = 8
    reasoning_tokens: NonNegativeInt = 0  # added to each request's limit, for a model that reasons before it answers
    # More fields for each request. A null leaves out one that is otherwise sent.
    extra_body: Annotated[dict[str, JsonValue], AfterValidator(_extra_fields)] = Field(default_factory=dict)
