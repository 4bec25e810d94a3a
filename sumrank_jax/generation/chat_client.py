"""A LanguageModel on a chat-completions API. It sends text, so it needs nothing of the model but its name."""

import logging
import re
from typing import Any

import openai
from pydantic import BaseModel, Field

from sumrank_jax.core.errors import BackendError, RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.generation.base import Completion, Request
from sumrank_jax.generation.openai_protocol import Counts, HTTPModel, Reply
from sumrank_jax.generation.remote_options import ChatOptions
from sumrank_jax.generation.text_tokenizer import TextTokenizer

_THOUGHT = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)  # some servers leave it in the content


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None


class _Reply(Reply):
    choices: list[_Choice] = Field(min_length=1)


class ChatModel(HTTPModel):
    settings: ChatOptions
    tokenizer: TextTokenizer

    def _describe(self) -> tuple[TextTokenizer, int, dict[str, Any]]:
        return TextTokenizer(), self.settings.context_length, {}

    def _weights(self) -> str:
        return f"{self.settings.name} at {sorted(self.settings.addresses)}"

    @property
    def fingerprint(self) -> str:
        settings = self.settings
        return fingerprint("chat", self._weights(), settings.version, settings.reasoning_tokens, settings.extra_body)

    def _check(self, request: Request) -> None:
        super()._check(request)
        if request.ignore_stop:
            raise RecipeError("a hosted chat model can't write past a stop token")

    def _complete(self, client: openai.OpenAI, request: Request) -> Completion:
        settings, messages = self.settings, self.tokenizer.messages(request.prompt)
        limit = request.max_tokens + settings.reasoning_tokens
        body = {"model": settings.name, "messages": messages, "max_tokens": limit, **self._sampling(request)}
        reply = self._post(client, "/chat/completions", body | settings.extra_body, _Reply)
        choice, counts = reply.choices[0], reply.usage or Counts()
        # Every word is at least one token. Some servers drop the start of a long prompt, and don't say so.
        words = sum(len(message["content"].split()) for message in messages)
        if 0 < (counts.prompt_tokens or 0) < words:
            cause = f"the server read only {counts.prompt_tokens} tokens of a prompt of {words} words"
            raise BackendError(f"{cause}: set context_length to the server's")
        if choice.finish_reason == "content_filter" or choice.message.refusal:
            logging.getLogger(__name__).warning("%s declined a prompt, whose answer is left empty", settings.name)
            return Completion(())
        tokens = self.tokenizer.encode_reply(_answer(choice, counts, limit))
        return Completion(tuple(tokens[: request.max_tokens] if settings.reasoning_tokens else tokens))


def _answer(choice: _Choice, counts: Counts, limit: int) -> str:
    """The reply without its reasoning.

    An answer may be cut off at `limit`. It is an error if reasoning or the server's context cut it short instead.
    """
    message = choice.message
    text, thoughts = _THOUGHT.subn("", message.content or "")
    if choice.finish_reason == "length":
        hidden = (counts.completion_tokens_details or {}).get("reasoning_tokens")
        if thoughts or hidden or message.reasoning or message.reasoning_content or not text:
            raise BackendError(
                f"the model's reasoning left no room for its answer in {limit} tokens: raise reasoning_tokens"
            )
        if counts.wrote_fewer(limit):
            remedy = "set context_length to the server's, or raise reasoning_tokens if the model reasons"
            raise BackendError(f"the answer was cut off after {counts.completion_tokens} of {limit} tokens: {remedy}")
    return text
