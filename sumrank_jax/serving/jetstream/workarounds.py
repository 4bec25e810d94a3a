"""google-jetstream 0.2.2's orchestrator, with every change that it needs to run our engine safely."""

import logging
import queue
import sys
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np

from sumrank_jax.core.errors import BackendError, InputError
from sumrank_jax.generation.base import Request, check_fits
from sumrank_jax.generation.jetstream_client import grpc, identity, jetstream_pb2

_LOG = logging.getLogger(__name__)
_GATHER_SECONDS = 0.005  # a client's prompts arrive one by one, and should share their passes


@contextmanager
def _without_side_effects() -> Iterator[None]:
    """Import JetStream without TensorFlow and its other unused dependencies, and undo its changes to logging."""
    unused = {"seqio", "seqio.vocabularies", "tiktoken", "tiktoken.load", "shortuuid"} - sys.modules.keys()
    root = logging.getLogger()
    level, handlers = root.level, root.handlers[:]
    sys.modules.update({name: MagicMock(Vocabulary=object) for name in unused})
    try:
        yield
    finally:
        root.setLevel(level)
        root.handlers[:] = handlers
        for name in unused:
            del sys.modules[name]


with _without_side_effects():
    from jetstream.core import orchestrator
    from jetstream.core.proto import jetstream_pb2_grpc
    from jetstream.engine import engine_api


# A tokenizer for JetStream's detokenizer, which would drop any stop token that it knew. StepTokens ends the requests.
NO_STOP_TOKENS = SimpleNamespace(stop_tokens=())


class StepTokens(engine_api.ResultTokens):
    """Each slot's new tokens, and whether they are its last. JetStream's own format would end a slot a step late."""

    @classmethod
    def of(cls, slots: Mapping[int, tuple[Sequence[int], bool]]) -> "StepTokens":
        return cls(slots, (0, 0), (0, 0), (0, 0), 1)

    @property
    def finished(self) -> list[int]:
        return [slot for slot, (_, done) in self.data.items() if done]

    def convert_to_numpy(self) -> "StepTokens":
        return self

    def get_result_at_slot(self, slot: int) -> Any:
        tokens, done = self.data[slot]
        valid = np.array([[True] * len(tokens) + [False] * done])  # the first invalid token ends a request
        return engine_api.SlotData(np.array([[*tokens] + [0] * done]), valid, np.zeros(1))


class Driver(orchestrator.Driver):
    """JetStream's queues and detokenizing thread, with prefill and decoding in one loop of ours.

    JetStream's own two loops prefill one prompt at a time, prepend BOS, truncate long prompts, and ignore pages and
    cancelled requests. They also kill the process on any exception, which a race between them can raise.
    """

    def __init__(self, engine: engine_api.Engine, max_queue: int) -> None:
        self.engine = engine
        self._taken: dict[int, Any] = {}  # dequeued requests that have no slot yet, by index in their batch
        self._channels: dict[int, Any] = {}  # by slot
        super().__init__(generate_engines=[engine], interleaved_mode=True)
        self._prefill_backlog.maxsize = max_queue
        self._generate_slots[0].queue = deque(maxlen=0)  # the engine knows which slots are free

    def _generate_thread(self, idx: int) -> None:
        while self.live:
            state = self.engine.init_decode_state()
            try:
                return self._serve(state)
            except Exception as error:  # such as running out of memory; only the running requests fail
                _LOG.exception("the engine failed, and starts afresh")
                self._fail_all(BackendError(f"the engine failed: {error}"))
            del state
        return None

    def _serve(self, state: Any) -> None:
        params, arrivals = self.engine.load_params(), self._arrivals()
        arrival = None
        while self.live:
            while arrival := arrival or next(arrivals):
                if (slot := self.engine.vacancy(arrival[1], state)) is None:
                    break
                state = self.engine.insert(arrival[1], state, slot)
                request, arrival = self._taken.pop(arrival[0]), None  # frees the last pass before the next one runs
                request.complete, self._channels[slot] = np.zeros(1, bool), request.return_channel
                self._detokenize_backlogs[0].put((slot, request))
            if self._channels:
                for slot in [slot for slot, channel in self._channels.items() if channel.cancelled()]:
                    self.engine.abandon(state, slot)
                state, new_tokens = self.engine.generate(params, state)
                self._report(new_tokens)

    def _arrivals(self) -> Iterator[tuple[int, Any] | None]:
        """Yields (key in `_taken`, prefix) for each prefilled request, and None whenever no request is waiting."""
        while True:
            self._taken = dict(enumerate(self._take()))
            if not self._taken:
                yield None
                continue
            requests = [Request(request.prefill_content, request.max_tokens) for request in self._taken.values()]
            passes = self.engine.prefill_many(requests)
            while not all(request.return_channel.cancelled() for request in self._taken.values()):
                yield next(passes)
            del passes

    def _take(self) -> list[Any]:
        """Dequeue a batch of requests that aren't cancelled. If nothing is being decoded, block until there is one."""
        taken: list[Any] = []
        with suppress(queue.Empty):
            while self.live and len(taken) < self.engine.prompts_at_once:
                timeout = _GATHER_SECONDS if taken else 0 if self._channels else None
                if (request := self._prefill_backlog.get(timeout=timeout)) and not request.return_channel.cancelled():
                    taken.append(request)
        return taken

    def _report(self, new_tokens: StepTokens) -> None:
        self._detokenize_backlogs[0].put((0, new_tokens))
        for slot in new_tokens.finished:
            del self._channels[slot]

    def _fail_all(self, error: BackendError) -> None:
        for channel in [*self._channels.values(), *(request.return_channel for request in self._taken.values())]:
            channel.set_exception(error)
        self._report(StepTokens.of(dict.fromkeys(self._channels, ((), True))))


class Orchestrator(orchestrator.LLMOrchestrator):
    """Validates requests before they are queued. It handles text mode itself, since JetStream's splits characters."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._model, self._context_length = driver.engine.engine, driver.engine.context_length
        self._identity = identity(self._model)

    def add_to(self, server: grpc.aio.Server) -> None:
        """Replaces JetStream's server_lib, which would listen on every interface."""
        jetstream_pb2_grpc.add_OrchestratorServicer_to_server(self, server)

    async def HealthCheck(self, request: Any, context: Any) -> Any:
        context.set_trailing_metadata(self._identity)
        return await super().HealthCheck(request, context)

    async def Decode(self, request: Any, context: Any) -> AsyncIterator[Any]:
        context.set_trailing_metadata(self._identity)
        try:
            responses = super().Decode(self._as_tokens(request), context)
            if request.HasField("text_content"):
                tokens = [token async for part in responses for token in part.stream_content.samples[0].token_ids]
                sample = {"text": self._model.tokenizer.decode(tokens), "token_ids": tokens}
                yield jetstream_pb2.DecodeResponse(stream_content={"samples": [sample]})
            else:
                async for response in responses:
                    yield response
        except InputError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except BackendError as error:
            await context.abort(grpc.StatusCode.INTERNAL, str(error)[:1000])

    def _as_tokens(self, request: Any) -> Any:
        if request.session_cache:
            raise InputError("session_cache isn't supported")
        if request.max_tokens < 1:
            raise InputError(f"max_tokens must be at least 1, not {request.max_tokens}")
        prompt = request.token_content.token_ids
        if text := request.text_content.text:  # a whole prompt, so control tokens in it are parsed
            prompt = self._model.tokenizer.encode_layout(text.replace("\0", "\0nul\0"), {"nul": "\0"})
        if len(prompt) + request.max_tokens > self._context_length:
            raise InputError(
                f"a prompt of {len(prompt)} tokens and {request.max_tokens} more don't fit "
                f"the server's context_length of {self._context_length}"
            )
        check_fits(self._model, prompt, request.max_tokens)
        return jetstream_pb2.DecodeRequest(max_tokens=request.max_tokens, token_content={"token_ids": prompt})
