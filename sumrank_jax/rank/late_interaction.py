"""ColBERT's late interaction: each query token takes its best match among the passage's tokens (MaxSim)."""

import itertools
import string
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.model.encoder_tokenizer import Row
from sumrank_jax.rank.pointwise import PointwiseOptions, PointwiseRanker, Scorer

_PASSAGES_AT_ONCE = 256  # bounds the token vectors in memory


class LateInteractionSettings(PointwiseOptions):
    kind: Literal["late-interaction"] = "late-interaction"
    model: str = "colbert-ir/colbertv2.0"
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    query_tokens: int = Field(default=32, ge=4)  # ColBERT pads a shorter query to this length with [MASK]

    def build(self) -> PointwiseRanker:
        return PointwiseRanker(LateInteraction(self), self)


class LateInteraction(Scorer):
    """A ColBERT checkpoint gets its markers and query expansion; any other BERT reads the plain text."""

    gives_log_odds = False
    reads_long_queries = False

    def __init__(self, settings: LateInteractionSettings) -> None:
        from sumrank_jax.model.encoder import Embedder, load_encoder

        self._encoder = load_encoder(Embedder, settings.model, settings.dtype)
        self._tokenizer = self._encoder.tokenizer
        self._is_colbert = self._encoder.network.projection is not None
        self._query_tokens = min(settings.query_tokens, self._tokenizer.max_tokens)
        self._punctuation = [tokens[0] for tokens in self._tokenizer.encode(list(string.punctuation))]

    @property
    def fingerprint(self) -> str:
        return fingerprint("late-interaction", self._encoder.fingerprint, self._query_tokens)

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        scores = []
        for batch in itertools.batched(pairs, _PASSAGES_AT_ONCE):
            queries, passages = (list(dict.fromkeys(side)) for side in zip(*batch, strict=True))
            query_vectors = dict(zip(queries, self._embed_queries(queries), strict=True))
            passage_vectors = dict(zip(passages, self._embed_passages(passages), strict=True))
            scores += [float((query_vectors[q] @ passage_vectors[p].T).max(axis=1).sum()) for q, p in batch]
        return scores

    def _embed_queries(self, queries: list[str]) -> list[np.ndarray]:
        rows = self._rows(queries, "[unused0]")
        if self._is_colbert:  # the [MASK] tokens get embeddings, but no token attends to them
            mask = self._tokenizer.id_of("[MASK]")
            padded = [row.tokens + [mask] * (self._query_tokens - row.visible) for row in rows]
            rows = [Row(tokens, len(tokens), row.visible) for tokens, row in zip(padded, rows, strict=True)]
        return [vectors[: len(row.tokens)] for row, vectors in zip(rows, self._encoder(rows), strict=True)]

    def _embed_passages(self, passages: list[str]) -> list[np.ndarray]:
        rows = self._rows(passages, "[unused1]")
        kept = [np.flatnonzero(~np.isin(row.tokens, self._punctuation)) for row in rows]
        return [vectors[words] for words, vectors in zip(kept, self._encoder(rows), strict=True)]

    def _rows(self, texts: list[str], marker: str) -> list[Row]:
        tokenizer = self._tokenizer
        start = [tokenizer.start, tokenizer.id_of(marker)] if self._is_colbert else [tokenizer.start]
        rows = [[*(start + tokens)[: tokenizer.max_tokens - 1], tokenizer.end] for tokens in tokenizer.encode(texts)]
        return [Row(tokens, len(tokens), len(tokens)) for tokens in rows]
