"""A BERT tokenizer, in which users' text can never become a control token."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import tokenizers
from etils import epath

from sumrank_jax.core.errors import ModelError
from sumrank_jax.model import hub


class Row(NamedTuple):
    tokens: list[int]
    first_segment: int  # how many tokens belong to the first text
    visible: int  # how many can be attended to


class EncoderTokenizer:
    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        plain: dict[str, object] = {"added_tokens": [], "post_processor": None, "truncation": None, "padding": None}
        self._plain = tokenizers.Tokenizer.from_str(json.dumps(hub.read_json(folder, "tokenizer.json") | plain))
        self.max_tokens: int = hub.read_json(folder, "config.json").get("max_position_embeddings", 512)
        self.start, self.end = self.id_of("[CLS]"), self.id_of("[SEP]")

    def id_of(self, token: str) -> int:
        if (found := self._plain.token_to_id(token)) is None:
            raise ModelError(f"{self._folder}: the vocabulary has no {token}, so this is no BERT tokenizer")
        return found

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's head, which is all that the model has room for."""
        heads = [text[: 32 * self.max_tokens] for text in texts]
        return [encoding.ids[: self.max_tokens] for encoding in self._plain.encode_batch_fast(heads)]

    def pairs(self, pairs: Sequence[tuple[str, str]]) -> list[Row]:
        """Where two texts don't fit, the longer gives way."""
        rows, room = [], self.max_tokens - 3
        for first, second in zip(*(self.encode([pair[side] for pair in pairs]) for side in (0, 1)), strict=True):
            first = first[: max(room // 2, room - len(second))]
            tokens = [self.start, *first, self.end, *second[: room - len(first)], self.end]
            rows.append(Row(tokens, len(first) + 2, len(tokens)))
        return rows

    def known_share(self, text: str) -> float:
        """The share of words that the vocabulary holds whole: high in the model's own language, and low in others.

        Single letters don't count as known, since an English vocabulary has some from many scripts.
        """
        pieces = self._plain.pre_tokenizer.pre_tokenize_str(self._plain.normalizer.normalize_str(text))
        words = [word for word, _ in pieces if word[0].isalpha() and not (len(word) == 1 and word.isascii())]
        known = sum(len(word) > 1 and self._plain.token_to_id(word) is not None for word in words)
        return known / len(words) if words else 1.0
