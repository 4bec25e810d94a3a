"""The model that a stage trains."""

import json
from functools import cached_property, partial
from typing import Any, Self

import jax
from etils import epath
from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.files import absolute
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.generation.engine import Engine
from sumrank_jax.generation.local import LocalSettings
from sumrank_jax.model import hub
from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.loading import Model, load_model, with_new_adapter
from sumrank_jax.model.lora import LoraSettings
from sumrank_jax.model.precision import FloatPrecision
from sumrank_jax.model.sharding import MeshSettings
from sumrank_jax.model.tokenizer import Tokenizer
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.summarize.llm import LLMSummarizer, Mode, SummaryOptions
from sumrank_jax.summarize.prompt import QUOTING_TEMPLATE, Prompt, PromptSettings
from sumrank_jax.training.loop import Start
from sumrank_jax.training.trainer import Trainer


class TrainableSettings(LocalSettings):
    mesh: MeshSettings = MeshSettings(fsdp=-1)  # over the devices of all hosts
    dtype: FloatPrecision = "auto"
    lora: LoraSettings | None = None  # without it, all weights are trained

    @field_validator("mesh", mode="before")
    @classmethod
    def _use_every_device(cls, mesh: Any) -> Any:
        return {"fsdp": -1} | mesh if isinstance(mesh, dict) and -1 not in mesh.values() else mesh

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.load(self.name)

    def load(self, seed: int, trained: epath.Path | None = None) -> Model:
        """Load the named model, or the one that an earlier stage left in `trained`. Trainable weights are float32."""
        name, adapter = (self.name, self.adapter) if trained is None else (str(trained), None)
        mesh = self.mesh.build(jax.devices())
        if jax.process_count() > 1 and mesh.size < jax.device_count():
            raise RecipeError(f"on several hosts the mesh must use all {jax.device_count()} devices, not {mesh.size}")
        model = load_model(name, mesh, self.dtype, adapter, None if self.lora else "float32")
        if model.lora is None and self.lora is not None:
            return with_new_adapter(model, self.lora, seed)
        if model.lora != self.lora:
            raise RecipeError(
                f"{adapter or name} is an adapter ({model.lora}): give `lora` those settings, or export it"
            )
        return model


class Reading(Settings):
    """The options of the `llm` summarizer that the teacher, SFT, GRPO and inference share."""

    mode: Mode = "write"
    prompt: PromptSettings = Field(PromptSettings(), validate_default=True)
    max_tokens: PositiveInt = 256  # of a summary

    @field_validator("prompt")
    @classmethod
    def _default_template(cls, prompt: PromptSettings, info: ValidationInfo) -> PromptSettings:
        if info.data.get("mode") == "quote" and "template" not in prompt.model_fields_set:
            return prompt.model_copy(update={"template": QUOTING_TEMPLATE})
        return prompt


class PolicySettings(TrainableSettings, Reading):
    """The summarizer."""

    shortlist: RankerSettings | None = None  # its evidence decides which sentences are offered, as in inference

    @model_validator(mode="after")
    def _check_shortlist(self) -> Self:
        if self.shortlist and (self.mode, self.prompt.reading) != ("quote", "selective"):
            raise ValueError("a shortlist's evidence is read only with mode: quote and prompt.reading: selective")
        return self

    def reading(self) -> Reading:
        return Reading(**{key: getattr(self, key) for key in Reading.model_fields})

    def reader(self) -> Prompt:
        return Prompt(
            self.prompt, self.tokenizer, DecoderConfig.read(self.tokenizer.folder).context_length - self.max_tokens
        )

    def reading_fingerprint(self) -> str:
        """Covers whatever decides a prompt's tokens."""
        return fingerprint(hub.content_fingerprint([self.tokenizer.folder / "tokenizer.json"]), self.prompt)

    def inputs(self) -> dict[str, Any]:
        """What a stage records of the policy, to check it when resuming."""
        return {"prompt": self.reading_fingerprint(), "max_tokens": self.max_tokens}

    def metadata(self) -> dict[str, Any]:
        """The prompt and options that are saved with the trained model."""
        options = self.reading().model_dump(mode="json")
        return {"prompt": options.pop("prompt"), "options": options}

    def summarizer(self, model: Model, temperature: float = 0.0, seed: int = 0) -> LLMSummarizer:
        options = SummaryOptions(**dict(self.reading()), temperature=temperature, seed=seed)
        return LLMSummarizer(Engine(model, self), options)


def start_from(model: Model, metadata: dict[str, Any]) -> Start[Trainer]:
    return Start(model.fingerprint, descriptions(model, metadata), partial(Trainer, model))


def descriptions(model: Model, metadata: dict[str, Any]) -> dict[str, str]:
    """All files other than the weights, for a folder that holds the trained part of `model`."""
    files = [model.tokenizer.folder / name for name in hub.DESCRIPTIONS]
    texts = {file.name: file.read_text() for file in files if file.exists()} | {"sumrank.json": json.dumps(metadata)}
    config = {key: value for key, value in json.loads(texts["config.json"]).items() if key != "random_seed"}
    texts["config.json"] = json.dumps(config, indent=2)
    if model.lora is not None:
        base = str(absolute(model.base)) if epath.Path(model.base).is_dir() else model.base
        texts["adapter_config.json"] = json.dumps(model.lora.to_peft(base), indent=2)
    return texts
