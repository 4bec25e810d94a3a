"""A recipe's `serve` section."""

from typing import Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sumrank_jax.core.settings import Settings
from sumrank_jax.pipeline.request import MAX_DOCUMENTS


class ApiSettings(Settings):
    max_body_mib: PositiveFloat = 32
    max_documents: int = Field(default=1000, gt=0, le=MAX_DOCUMENTS)
    max_queue: PositiveInt = 64  # requests that wait for their turn
    # Waiting requests share a batch of up to this many documents. That is faster on an accelerator, but a batch's shape
    # decides how its sums are rounded, so a request's near-ties would depend on the other requests.
    batch_documents: NonNegativeInt = 0
    stall_timeout: PositiveFloat = 15  # seconds for which a client may stop sending its request or taking its reply
    timeout: PositiveFloat = 240  # seconds until the fallback answers instead; Cohere's client waits for 300
    cache_mib: NonNegativeFloat = 256  # half for summaries, half for orders
    max_per_source: PositiveInt | None = None  # for requests that set none
    allowed_hosts: tuple[str, ...] = ()  # host names besides loopback that a server without a key accepts

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_mib * 2**20)


class JetStreamServerSettings(Settings):
    source: str = "ranker.model"  # where in the recipe the model to host is
    model: dict[str, Any] = Field(default_factory=dict)  # a local model's settings, which override the source's
    context_length: PositiveInt | None = None  # of a prompt plus its answer; by default the source's, or the model's
    # Compile for prompts up to this long at start-up; by default all (CPU: 1024).
    warm_tokens: NonNegativeInt | None = None
    max_queue: PositiveInt = 1024  # prompts that wait for prefill
    drain_seconds: NonNegativeFloat = 120  # how long SIGTERM waits for the prompts that were accepted


class ServeSettings(Settings):
    api: ApiSettings = ApiSettings()
    jetstream: JetStreamServerSettings = JetStreamServerSettings()
