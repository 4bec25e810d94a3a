"""The paper's BART, LED and PEGASUS baselines, which don't see the query. They run on transformers and torch."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from typing import Literal

from pydantic import PositiveInt

from sumrank_jax.core.errors import ModelError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.progress import progress
from sumrank_jax.core.settings import Settings
from sumrank_jax.summarize.base import Pair, Summary


class Seq2SeqSettings(Settings):
    kind: Literal["seq2seq"] = "seq2seq"
    model: str = "facebook/bart-large-cnn"
    document_tokens: PositiveInt | None = None  # by default, all that the model has room for
    max_tokens: PositiveInt | None = None  # this and `beams` default to the checkpoint's own settings
    beams: PositiveInt | None = None
    batch_size: PositiveInt = 8

    def build(self) -> "Seq2Seq":
        return Seq2Seq(self)


class Seq2Seq:
    def __init__(self, settings: Seq2SeqSettings) -> None:
        try:
            import torch
            import transformers
        except ImportError:
            raise ModelError("seq2seq summarizers need the `baselines` extra: see docs/install.md") from None
        self.settings = settings
        # transformers does the download, since LED and PEGASUS have files that our loader doesn't fetch.
        name, _, revision = settings.model.partition("@")
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision or None)
            model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, revision=revision or None)
        except (OSError, ValueError) as error:
            raise ModelError(f"model {settings.model!r} can't be loaded: {str(error).splitlines()[0]}") from None
        self._model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        config = model.config
        room = getattr(config, "max_encoder_position_embeddings", None) or getattr(
            config, "max_position_embeddings", 512
        )
        self._document_tokens = min(settings.document_tokens or room, room)

    @functools.cached_property
    def fingerprint(self) -> str:
        weights = hashlib.sha256()
        for tensor in self._model.state_dict().values():
            weights.update(tensor.float().cpu().contiguous().numpy())
        settings = self.settings.model_dump(exclude={"model", "batch_size"})
        described = self._model.generation_config.to_diff_dict(), self._tokenizer.get_vocab()
        return fingerprint(weights.hexdigest(), described, settings)

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        texts = sorted({document.content for _, document in pairs}, key=lambda text: (len(text), text))
        summaries: dict[str, str] = {}
        with progress("summarizing", len(texts), "document") as bar:
            for batch in itertools.batched(texts, self.settings.batch_size):
                summaries |= zip(batch, self._generate(batch), strict=True)
                bar.update(len(batch))
        return [Summary(summaries[document.content].replace("<n>", " ").strip()) for _, document in pairs]

    def _generate(self, texts: Sequence[str]) -> list[str]:
        inputs = self._tokenizer(
            [text[: 32 * self._document_tokens] for text in texts],
            max_length=self._document_tokens,
            truncation=True,
            padding=True,
            split_special_tokens=True,
            return_tensors="pt",
        ).to(self._model.device)
        if self._model.config.model_type == "led":  # LED is trained with global attention on the first token
            inputs["global_attention_mask"] = inputs["attention_mask"] * 0
            inputs["global_attention_mask"][:, 0] = 1
        limits = {"max_length": self.settings.max_tokens, "num_beams": self.settings.beams}
        tokens = self._model.generate(**inputs, do_sample=False, **{k: v for k, v in limits.items() if v is not None})
        return self._tokenizer.batch_decode(tokens, skip_special_tokens=True)
