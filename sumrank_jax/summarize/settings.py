"""Every summarizer that a recipe can name."""

from typing import Annotated

from pydantic import Field

from sumrank_jax.summarize.extractive import BestBlocks, FirstPSettings, WholeDocument
from sumrank_jax.summarize.llm import LLMSummarizerSettings
from sumrank_jax.summarize.sentences import KeySentencesSettings
from sumrank_jax.summarize.seq2seq import Seq2SeqSettings

SummarizerSettings = Annotated[
    LLMSummarizerSettings | BestBlocks | KeySentencesSettings | FirstPSettings | WholeDocument | Seq2SeqSettings,
    Field(discriminator="kind"),
]
