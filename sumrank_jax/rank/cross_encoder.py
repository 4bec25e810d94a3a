"""A cross-encoder, which reads the query and a passage together."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

from etils import epath
from pydantic import Field

from sumrank_jax.core.errors import ModelError, RejectionError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data.languages import is_foreign, is_plainly_english
from sumrank_jax.model import hub
from sumrank_jax.model.checkpoint import stage_or_whole
from sumrank_jax.model.encoder import Classifier, EncoderModel, load_encoder
from sumrank_jax.model.precision import Precision
from sumrank_jax.model.reader import is_reader, load_reader
from sumrank_jax.rank.pointwise import PointwiseOptions, PointwiseRanker, Scorer


class EncoderOptions(PointwiseOptions):
    model: str
    dtype: Precision = "auto"
    # Text is foreign if less than this share of its words is in the vocabulary and it looks like another language.
    min_known_words: float = Field(default=0.7, ge=0, le=1)
    # The model for foreign text, loaded on first use; without one, block matching scores such text.
    multilingual: str | None = None


class CrossEncoderSettings(EncoderOptions):
    kind: Literal["cross-encoder"] = "cross-encoder"
    model: str = "cross-encoder/ms-marco-MiniLM-L6-v2"

    def build(self) -> PointwiseRanker:
        return PointwiseRanker(CrossEncoder(self), self)


class CrossEncoder[Options: EncoderOptions](Scorer):
    gives_log_odds = True
    reads_long_queries = False

    def __init__(self, options: Options, model: EncoderModel[Any] | None = None) -> None:
        self.options = options
        self.model = model or _load(stage_or_whole(options.model, "reader"), options.dtype)

    @property
    def fingerprint(self) -> str:
        own = ["cross-encoder", self.model.fingerprint, self.options.min_known_words]
        if other := self.options.multilingual:  # a hub model is identified by name, to avoid downloading it
            own.append(hub.folder_fingerprint(hub.locate(other)) if epath.Path(other).is_dir() else other)
        return fingerprint(*own)

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        rows = self.model.tokenizer.pairs([(query, [text]) for query, text in pairs])
        return [float(output.flat[0]) for output in self.model(rows)]

    def reader_of(self, query: str, text: str) -> Scorer | None:
        text = text[:1000]
        # A query is short, so calling it foreign takes more certainty. It also helps to detect a short text's language.
        if self._is_unfamiliar(query) and is_foreign(query, 0.8):
            return self._multilingual
        if self._is_unfamiliar(text) and (is_foreign(text, 0.5) or is_foreign(f"{query} {text}", 0.5)):
            return self._multilingual
        return self

    def _is_unfamiliar(self, text: str) -> bool:
        tokenizer, known = self.model.tokenizer, self.options.min_known_words
        return not (tokenizer.is_multilingual or is_plainly_english(text)) and tokenizer.known_share(text) < known

    @functools.cached_property
    def _multilingual(self) -> Scorer | None:
        if (name := self.options.multilingual) is None:
            return None
        try:
            return type(self)(self.options.model_copy(update={"model": name, "multilingual": None}))
        except ModelError as error:  # this happens during a request, which the fallback can still answer
            remedy = "set the ranker's multilingual=null to match such text by its words"
            raise RejectionError(f"foreign text needs the multilingual model, and {error}: {remedy}") from None


def _load(name: str, precision: Precision) -> EncoderModel[Any]:
    return load_reader(name, precision) if is_reader(name) else load_encoder(Classifier, name, precision)
