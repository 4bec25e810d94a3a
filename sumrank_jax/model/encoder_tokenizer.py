"""An encoder's tokenizer, in which users' text can never become a control token."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import tokenizers
from etils import epath

from sumrank_jax.core.errors import ModelError
from sumrank_jax.model import hub
from sumrank_jax.model.bert import first_position

MAX_TOKENS = 2048  # attention's memory grows with the square of a row's length
_MULTILINGUAL_VOCABULARY = 100_000
_WORD = re.compile(r"[^\W\d_]+")


class Row(NamedTuple):
    tokens: list[int]
    first_segment: int  # how many tokens belong to the first text
    visible: int  # how many can be attended to
    pieces: tuple[int, ...] = ()  # where each piece of the second text starts, and where the last one ends


class EncoderTokenizer:
    def __init__(self, folder: epath.Path) -> None:
        self._folder, config = folder, hub.read_json(folder, "config.json")
        try:
            self._plain = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # the library raises nothing more specific
            raise ModelError(f"{folder / 'tokenizer.json'} can't be read: {error}") from None
        self._plain.no_padding()
        self._plain.no_truncation()
        self._plain.encode_special_tokens = True
        self.max_tokens: int = min(config.get("max_position_embeddings", 512) - first_position(config), MAX_TOKENS)
        self.is_multilingual = config["vocab_size"] > _MULTILINGUAL_VOCABULARY
        is_roberta, self._has_segments = config["model_type"] == "xlm-roberta", config.get("type_vocab_size", 1) > 1
        self.start, self.end = map(self.id_of, ("<s>", "</s>") if is_roberta else ("[CLS]", "[SEP]"))
        self._between = [self.end] * (2 if is_roberta else 1)
        # A SentencePiece vocabulary also holds the control tokens as ordinary pieces.
        self._unknown = {self.id_of(name): self.id_of("<unk>") for name in ("<s>", "</s>", "<pad>") if is_roberta}

    def id_of(self, token: str) -> int:
        if (found := self._plain.token_to_id(token)) is None:
            raise ModelError(f"{self._folder}: the tokenizer has no {token}")
        return found

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's tokens, truncated to the model's maximum length."""
        heads = [text[: 32 * self.max_tokens] for text in texts]
        encoded = [
            each.ids[: self.max_tokens] for each in self._plain.encode_batch_fast(heads, add_special_tokens=False)
        ]
        return [[self._unknown.get(token, token) for token in ids] for ids in encoded] if self._unknown else encoded

    def pairs(self, pairs: Sequence[tuple[str, Sequence[str]]]) -> list[Row]:
        """A row for each pair of a text and a second text in pieces. If they don't fit, the longer is truncated."""
        texts = list(dict.fromkeys(text for first, pieces in pairs for text in (first, *pieces)))
        encoded = dict(zip(texts, self.encode(texts), strict=True))
        rows, room = [], self.max_tokens - 2 - len(self._between)
        for text, pieces in pairs:
            second = [token for piece in pieces for token in encoded[piece]]
            first = encoded[text][: max(room // 2, room - len(second))]
            opening = [self.start, *first, *self._between]
            tokens = [*opening, *second[: room - len(first)], self.end]
            starts = itertools.accumulate((len(encoded[piece]) for piece in pieces), initial=len(opening))
            places = tuple(min(start, len(tokens) - 1) for start in starts)
            rows.append(Row(tokens, len(opening) if self._has_segments else len(tokens), len(tokens), places))
        return rows

    def known_share(self, text: str) -> float:
        """The share of words that are a single token: high in the model's own language, and low in others.

        Single letters don't count as known, since an English vocabulary has some from many scripts.
        """
        words = [word for word in _WORD.findall(text.lower()) if not (len(word) == 1 and word.isascii())]
        encoded = self.encode([f" {word}" for word in words])
        unknown = self._plain.token_to_id("[UNK]")
        known = sum(
            len(word) > 1 and len(ids) == 1 and ids != [unknown] for word, ids in zip(words, encoded, strict=True)
        )
        return known / len(words) if words else 1.0
