"""Settings of a model that a server hosts. A client's libraries load only when it is built."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from sumrank_jax.core.settings import Settings
from sumrank_jax.generation.base import Ability

if TYPE_CHECKING:
    from sumrank_jax.generation.remote import RemoteModel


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


class RemoteSettings(Settings):
    abilities: ClassVar[frozenset[Ability]] = frozenset()

    name: str  # the hosted model, for its tokenizer and learned prompt; its weights aren't downloaded
    addresses: tuple[str, ...]  # servers of that one model
    context_length: PositiveInt | None = None  # the server's, where that is less than the model's
    version: str = ""  # change it with the weights of a server that can't identify them, so that stored work is redone
    concurrency: PositiveInt = 256  # prompts in flight to each address
    timeout: PositiveFloat = 600  # seconds for one prompt, its wait in the server's queue included
    retries: NonNegativeInt = 5  # after pauses that double from 0.5 s up to 30 s


class JetStreamSettings(RemoteSettings):
    kind: Literal["jetstream"] = "jetstream"
    addresses: tuple[Annotated[str, AfterValidator(_host_and_port)], ...] = Field(("127.0.0.1:9000",), min_length=1)

    def build(self) -> "RemoteModel":
        from sumrank_jax.generation.jetstream_client import JetStreamModel

        return JetStreamModel(self)


class OpenAISettings(RemoteSettings):
    abilities: ClassVar[frozenset[Ability]] = frozenset(["sample"])

    kind: Literal["openai"] = "openai"
    addresses: tuple[Annotated[str, AfterValidator(_base_url)], ...] = Field(min_length=1)
    concurrency: PositiveInt = 64
    served_name: str | None = None  # what the server calls the model, if not `name`
    # The environment variable with the key. Not OPENAI_API_KEY, whose key is seldom meant for these servers.
    key_variable: str = Field("SUMRANK_OPENAI_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")

    def build(self) -> "RemoteModel":
        from sumrank_jax.generation.openai_client import OpenAIModel

        return OpenAIModel(self)
