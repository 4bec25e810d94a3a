"""A chat model's tokenizer, in which users' text can never become a control token."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Any

import tokenizers
from etils import epath
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sumrank_jax.core.errors import ModelError
from sumrank_jax.model import hub

_PLACEHOLDERS = {"system": "\0system\0", "user": "\0user\0"}


class Tokenizer:
    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder
        description = hub.read_json(folder, "tokenizer.json")
        self._control = {token["content"]: token["id"] for token in description["added_tokens"]}
        self._control_ids = frozenset(self._control.values())
        self._control_pattern = re.compile(
            f"({'|'.join(map(re.escape, sorted(self._control, key=len, reverse=True)))})"
        )
        plain: dict[str, Any] = description | {"added_tokens": []}
        plain |= dict.fromkeys(("post_processor", "truncation", "padding"))
        self._plain = tokenizers.Tokenizer.from_str(json.dumps(plain))
        self._config = hub.read_json(folder, "tokenizer_config.json")
        if self._special("eos_token") not in self._control:
            raise ModelError(f"{folder} is no chat model: its tokenizer has no eos_token")
        self.vocab_size: int = max(self._plain.get_vocab_size(), max(self._control_ids) + 1)
        self.eos_id: int = self._control[self._special("eos_token")]
        listed = hub.read_json(folder, "generation_config.json", required=False).get("eos_token_id") or []
        self.stop_ids = frozenset([self.eos_id, *(listed if isinstance(listed, list) else [listed])])

    @staticmethod
    def load(name: str) -> "Tokenizer":
        """From a hub name or a folder, without downloading weights."""
        folder = hub.locate(name, weights=False)
        return Tokenizer.load(base) if (base := hub.adapter_base(folder)) else Tokenizer(folder)

    def encode(self, text: str) -> list[int]:
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._plain.encode_batch_fast(list(texts))]

    def decode(self, tokens: Sequence[int]) -> str:
        """The text, without control tokens."""
        return self._plain.decode([token for token in tokens if token not in self._control_ids])

    def truncate(self, text: str, max_tokens: int) -> str:
        """The prefix of `text` that its first `max_tokens` tokens cover. The cost depends only on that prefix."""
        characters = 8 * max_tokens + 64
        while True:
            offsets = self._plain.encode(text[:characters]).offsets
            # A cut can change the tokens next to it, so only those well before it count.
            if characters >= len(text) or len(offsets) > max_tokens + 16:
                return text if len(offsets) <= max_tokens else text[: offsets[max_tokens][0]]
            characters *= 2

    def chat(self, user: str, system: str | None = None, reply_start: str = "") -> list[int]:
        """One exchange in the model's chat template, up to and including the start of the assistant's reply."""
        layout = self._layouts[system is not None] + "\0reply\0"
        return self.encode_layout(layout, {"system": system or "", "user": user, "reply": reply_start})

    def encode_layout(self, layout: str, fields: dict[str, str]) -> list[int]:
        """Encode a trusted `layout`, with its control tokens. Each `\\0name\\0` is filled in as plain text."""
        tokens: list[int] = []
        for piece in self._control_pattern.split(layout):
            if piece in self._control:
                tokens.append(self._control[piece])
            else:
                tokens += self.encode(re.sub("\0(\\w+)\0", lambda match: fields[match[1]], piece))
        return tokens

    @functools.cached_property
    def _layouts(self) -> list[str]:
        """The rendered chat template without and with a system message."""
        file = self.folder / "chat_template.jinja"
        source = file.read_text() if file.exists() else self._config.get("chat_template")
        if not isinstance(source, str):
            raise ModelError(f"{self.folder} has no chat template: use the model's instruction-tuned version")
        template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
        messages = [{"role": role, "content": content} for role, content in _PLACEHOLDERS.items()]
        names: dict[str, Any] = {name: self._special(name) for name in ("bos_token", "eos_token")}
        return [
            template.render(messages=chosen, add_generation_prompt=True, enable_thinking=False, **names)
            for chosen in (messages[1:], messages)
        ]

    def _special(self, name: str) -> str:
        token = self._config.get(name) or ""
        return token["content"] if isinstance(token, dict) else token
