"""The OpenAI client against llama.cpp. LLAMA_SERVER is its program, and LLAMA_GGUF a conversion of MODEL."""

import os
import socket
import subprocess

import pytest

from sumrank_jax.core.errors import BackendError
from sumrank_jax.generation.base import Request
from sumrank_jax.generation.remote_settings import OpenAISettings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
pytestmark = pytest.mark.skipif(
    not {"LLAMA_SERVER", "LLAMA_GGUF"} <= os.environ.keys(), reason="needs LLAMA_SERVER and LLAMA_GGUF"
)


@pytest.fixture
def model(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --api-key test-key --ctx-size 512 --parallel 2 --threads 1".split()
    monkeypatch.setenv("LLAMA_KEY", "test-key")
    with subprocess.Popen([os.environ["LLAMA_SERVER"], "--model", os.environ["LLAMA_GGUF"], *options]) as server:
        # The client's retries wait for the server to load.
        yield OpenAISettings(name=MODEL, addresses=[f"127.0.0.1:{port}"], key_variable="LLAMA_KEY", retries=7).build()
        server.kill()


def test_it_answers_samples_and_cuts_nothing(model):
    def ask(*requests):
        return [model.tokenizer.decode(completion.tokens) for completion in model.generate(requests)]

    prompts = [
        model.tokenizer.chat(f"What is the capital of {land}?", "Be brief.") for land in ("France", "Japan", "Italy")
    ]
    answers = ask(*(Request(prompt, 10) for prompt in prompts))
    assert all(city in answer for city, answer in zip(["Paris", "Tokyo", "Rome"], answers, strict=True))
    first, again, other = (ask(Request(prompts[0], 6, temperature=2, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    with pytest.raises(BackendError, match="context"):
        ask(Request(prompts[0] * 30, 4))
