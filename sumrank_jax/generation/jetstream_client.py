"""A LanguageModel on JetStream servers, ours or MaxText's. It sends token ids, and decodes greedily."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sumrank_jax.core.errors import BackendError, RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.generation.base import Completion, LanguageModel, Request
from sumrank_jax.generation.remote import RemoteModel, TransientError

try:
    import grpc
    from jetstream.core.proto import jetstream_pb2
except ImportError as error:
    raise RecipeError(f"JetStream needs the `jetstream` extra (see docs/install.md): {error}") from None

_SERVICE = "/jetstream_proto.Orchestrator"
# Field 10, has_bos, set to true. It postdates the last release's proto; without it MaxText's server prepends a token.
_HAS_BOS = b"\x50\x01"
_TRANSIENT = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "CANCELLED", "INTERNAL", "ABORTED"}
_OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),  # otherwise a new channel inherits an old one's reconnect backoff
    ("grpc.enable_http_proxy", 0),  # prompts aren't encrypted
]
# The keys of the trailing metadata that our server sends with each reply.
_WEIGHTS, _DIALECT = "sumrank-weights", "sumrank-dialect"


def identity(model: LanguageModel) -> tuple[tuple[str, str], ...]:
    return (_WEIGHTS, model.fingerprint), (_DIALECT, _dialect(model))


def _dialect(model: LanguageModel) -> str:
    """A digest of what a client and its server must agree on: the tokenizer and the training prompt."""
    tokenizer = model.tokenizer
    sample = tokenizer.encode("Ranking 1,024 naïve summaries: [2] > [1]\n")
    return fingerprint(tokenizer.vocab_size, tokenizer.eos_id, sample, model.metadata.get("prompt"))


class JetStreamModel(RemoteModel[grpc.Channel]):
    _hosted: str | None = None  # the weights behind the first reply, so that results of two models never mix

    def _connect(self, address: str) -> grpc.Channel:
        return grpc.insecure_channel(f"dns:///{address}", _OPTIONS)

    def _weights(self) -> str:
        return self._hosted or self._map(self._ask_weights, [None])[0]

    def _check(self, request: Request) -> None:
        super()._check(request)
        if request.ignore_stop:
            raise RecipeError("JetStream can't write past a stop token")

    def _ask_weights(self, channel: grpc.Channel, _: None) -> str:
        with _translated_errors():
            _, call = channel.unary_unary(f"{_SERVICE}/HealthCheck").with_call(b"", self.settings.timeout)
        return self._identify(dict(call.trailing_metadata()))

    def _complete(self, channel: grpc.Channel, request: Request) -> Completion:
        message = jetstream_pb2.DecodeRequest(
            max_tokens=request.max_tokens, token_content={"token_ids": request.prompt}
        )
        decode = channel.unary_stream(f"{_SERVICE}/Decode", None, jetstream_pb2.DecodeResponse.FromString)
        with _translated_errors():
            call = decode(message.SerializeToString() + _HAS_BOS, self.settings.timeout)
            tokens = [
                token for part in call for sample in part.stream_content.samples[:1] for token in sample.token_ids
            ]
        self._identify(dict(call.trailing_metadata()))
        # Other servers know only one of a model's stop tokens, or write one token too many.
        end = next((at + 1 for at, token in enumerate(tokens) if token in self.tokenizer.stop_ids), len(tokens))
        return Completion(tuple(tokens[: min(end, request.max_tokens)]))

    def _identify(self, metadata: Mapping[str, Any]) -> str:
        if _DIALECT in metadata and metadata[_DIALECT] != _dialect(self):
            raise BackendError(
                f"the server's model has another tokenizer or learned prompt than {self.settings.name}: "
                "set name to the model or adapter that it hosts"
            )
        weights = metadata.get(_WEIGHTS, f"{self.settings.name} at {sorted(self.settings.addresses)}")
        self._hosted = self._hosted or weights
        if weights != self._hosted:
            raise BackendError("the server has other weights than those that answered before: restart this client")
        return weights


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        kind = TransientError if error.code().name in _TRANSIENT else BackendError
        raise kind(f"{error.code().name}: {error.details()}") from None
