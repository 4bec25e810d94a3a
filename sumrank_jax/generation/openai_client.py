"""A LanguageModel on OpenAI-compatible servers that take token ids: vLLM, tpu-inference, llama.cpp."""

import functools
import os
import ssl
from typing import Any

import openai
from pydantic import BaseModel, Field, ValidationError

from sumrank_jax.core.errors import BackendError, RecipeError
from sumrank_jax.generation.base import Completion, Request
from sumrank_jax.generation.remote import RemoteModel, TransientError
from sumrank_jax.generation.remote_settings import OpenAISettings

# Servers fill in what a request leaves out from the model's generation_config, which for Qwen has top-k and a penalty.
_PLAIN_SOFTMAX = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}


class _Choice(BaseModel):
    text: str
    token_ids: list[int] | None = None  # vLLM's
    finish_reason: str | None = None


class _Reply(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: dict[str, Any] | None = None


class OpenAIModel(RemoteModel[openai.OpenAI]):
    settings: OpenAISettings

    def _connect(self, address: str) -> openai.OpenAI:
        # Plain HTTP needs no trusted certificates, and loading them takes longer than a short request.
        encrypted = address.startswith("https")
        verify = encrypted or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return openai.OpenAI(
            base_url=address,
            api_key=self._key or "none",
            timeout=self.settings.timeout,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(verify=verify, trust_env=encrypted),  # no proxy for plain text
        )

    def _weights(self) -> str:
        return f"{self.settings.name} as {self.settings.served_name} at {sorted(self.settings.addresses)}"

    @functools.cached_property
    def _key(self) -> str:
        key = os.environ.get(self.settings.key_variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise RecipeError(f"{self.settings.key_variable} has characters that can't be part of a key")
        return key

    def _complete(self, client: openai.OpenAI, request: Request) -> Completion:
        reply = self._post(client, request)
        choice, usage = reply.choices[0], reply.usage or {}
        if (read := usage.get("prompt_tokens", len(request.prompt))) != len(request.prompt):
            raise BackendError(f"the server read {read} tokens of a prompt of {len(request.prompt)}")
        if choice.finish_reason == "length" and usage.get("completion_tokens", request.max_tokens) < request.max_tokens:
            raise BackendError("the server's context ended before the answer did: set context_length to the server's")
        return Completion(tuple(choice.token_ids or self.tokenizer.encode(choice.text)))

    def _post(self, client: openai.OpenAI, request: Request) -> _Reply:
        body = _PLAIN_SOFTMAX | {
            "model": self.settings.served_name or self.settings.name,
            "prompt": list(request.prompt),
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "ignore_eos": request.ignore_stop,
            "return_token_ids": True,
        }
        if request.temperature:
            body["seed"] = request.seed % 2**31
        try:
            return _Reply.model_validate_json(client.post("/completions", body=body, cast_to=str))
        except ValidationError:
            raise BackendError("the server's reply is no completion") from None
        except openai.APIConnectionError as error:
            raise TransientError(error.message) from None
        except openai.APIStatusError as error:
            status = error.status_code
            if status in (401, 403):
                raise BackendError(f"the server refused the key in {self.settings.key_variable} ({status})") from None
            message = f"HTTP {status}: {error.body}"
            message = message.replace(self._key, "[key]") if self._key else message
            raise (TransientError if status in (408, 429) or status >= 500 else BackendError)(message[:500]) from None
