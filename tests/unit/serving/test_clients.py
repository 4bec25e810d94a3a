"""The clients against servers that misbehave on purpose. tests/integration has the real ones."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf.unknown_fields import UnknownFieldSet
from jetstream.core.proto import jetstream_pb2, jetstream_pb2_grpc

from sumrank_jax import SumRank
from sumrank_jax.core.errors import BackendError, InputError, RecipeError
from sumrank_jax.generation import remote
from sumrank_jax.generation.base import Request
from sumrank_jax.generation.remote_settings import JetStreamSettings, OpenAISettings

KEY = "sk-very-secret"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setenv("SUMRANK_OPENAI_KEY", KEY)
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=(pauses := []).append))
    return pauses


def echo(body):
    return 200, {"choices": [{"text": "", "token_ids": body["prompt"]}]}


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.seen.append(body | {"path": self.path, "key": self.headers["Authorization"]})
            status, reply = server.answer(body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answer = [], echo
        settings = {"name": "random:tiny", "addresses": [f"127.0.0.1:{server.server_port}"], "concurrency": 4}
        server.model = lambda **more: OpenAISettings(**settings | more).build()
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.shutdown()


def test_sampling_is_never_left_to_the_server(server):
    server.model().generate([Request([1], 5)])
    expected = {
        "temperature": 0,
        "top_k": -1,
        "repetition_penalty": 1,
        "path": "/v1/completions",
        "key": f"Bearer {KEY}",
    }
    assert server.seen[0].items() >= expected.items()


def test_prompts_run_at_once_and_keep_their_order_through_failures(server):
    together = threading.Barrier(4, timeout=10)

    def answer(body):
        if len(server.seen) <= 4:
            together.wait()
        return (
            (503, {})
            if [seen["prompt"] for seen in server.seen].count(body["prompt"]) == body["prompt"][0] % 2
            else echo(body)
        )

    server.answer = answer
    completions = server.model().generate([Request([token], 5) for token in range(12)])
    assert [completion.tokens for completion in completions] == [(token,) for token in range(12)]


def test_retries_are_bounded_and_spent_once_for_each_outage(server, pauses):
    model = server.model(retries=3)
    for answer, tries in [(None, 4), (None, 1), (echo, 1), (None, 4)]:
        server.answer, server.seen = answer or (lambda body: (500, {"error": f"bad {KEY}"})), []
        try:
            model.generate([Request([1], 5)])
        except BackendError as error:
            assert not answer and KEY not in str(error)
        assert len(server.seen) == tries
    assert pauses == [0.5, 1, 2] * 2


@pytest.mark.parametrize(
    ("status", "reply", "cause"),
    [
        (401, {"error": KEY}, "refused the key in SUMRANK_OPENAI_KEY"),
        (400, {"error": "no such model"}, "no such model"),
        (200, "<html>", "no completion"),
        (200, {"choices": []}, "no completion"),
        (200, {"choices": [{"text": "a"}], "usage": {"prompt_tokens": 1}}, "read 1 tokens of a prompt of 2"),
        (200, {"choices": [{"text": "a", "finish_reason": "length"}], "usage": {"completion_tokens": 1}}, "context"),
    ],
)
def test_what_a_retry_cannot_mend_fails_at_once(server, status, reply, cause):
    server.answer = lambda body: (status, reply)
    with pytest.raises(BackendError, match=cause):
        server.model().generate([Request([1, 2], 5)])
    assert len(server.seen) == 1


def test_what_a_back_end_cannot_honour_is_an_error():
    model = JetStreamSettings(name="random:tiny", context_length=10).build()
    for fields in ({"temperature": 1}, {"constraint": list}, {"probe": [1]}, {"ignore_stop": True}):
        with pytest.raises(RecipeError, match="can't"):
            model.generate([Request([1], 5, **fields)])
    with pytest.raises(InputError, match="don't fit"):
        model.generate([Request([1] * 6, 5)])
    with pytest.raises(RecipeError, match="constrain"):
        SumRank.load(overrides=["ranker={kind: listwise, mode: constrained, model: {kind: jetstream, name: x}}"])


@pytest.mark.parametrize("address", [f"https://user:{KEY}@host/v1", f"https://host/v1?key={KEY}"])
def test_an_address_cannot_hold_a_key(address):
    with pytest.raises(RecipeError, match="can't hold a key") as error:
        SumRank.load(
            overrides=[f"ranker={{kind: listwise, model: {{kind: openai, name: x, addresses: ['{address}']}}}}"]
        )
    assert KEY not in str(error.value)


def test_another_jetstream_server_is_told_to_add_no_bos_and_its_surplus_is_dropped():
    class Foreign(jetstream_pb2_grpc.OrchestratorServicer):
        def Decode(self, request, context):
            assert [(field.field_number, field.data) for field in UnknownFieldSet(request)] == [(10, 1)]
            for token in request.token_content.token_ids:
                yield jetstream_pb2.DecodeResponse(stream_content={"samples": [{"token_ids": [token]}]})

    server = grpc.server(ThreadPoolExecutor(2))
    jetstream_pb2_grpc.add_OrchestratorServicer_to_server(Foreign(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    model = JetStreamSettings(name="random:tiny", addresses=[address]).build()
    completions = model.generate([Request([1, 2, 3], 2), Request([1, 256, 3], 3)])
    server.stop(None)
    assert [completion.tokens for completion in completions] == [(1, 2), (1, 256)]


def test_servers_that_cannot_identify_their_weights_are_told_apart_by_address():
    models = [OpenAISettings(name="random:tiny", addresses=[f"127.0.0.1:{port}"]).build() for port in (8080, 8081)]
    assert models[0].fingerprint != models[1].fingerprint
