"""LoRA adapters on the decoder's projections, stored in PEFT's format."""

import functools
from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from pydantic import Field

from sumrank_jax.core.errors import ModelError
from sumrank_jax.core.settings import Settings
from sumrank_jax.model.decoder import Decoder, Linear, Updates, parameter
from sumrank_jax.model.precision import product
from sumrank_jax.model.projection import project

Target = Literal["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
_PEFT_VARIANTS = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "modules_to_save", "layers_to_transform")


class LoraSettings(Settings):
    rank: int = Field(16, gt=0)
    alpha: float = Field(32, gt=0)
    targets: frozenset[Target] = Field(frozenset(get_args(Target)), min_length=1)

    def to_peft(self, base: str) -> dict[str, Any]:
        config = {"r": self.rank, "lora_alpha": self.alpha, "target_modules": sorted(self.targets)}
        return config | {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": base}

    @classmethod
    def from_peft(cls, config: dict[str, Any], source: str) -> Self:
        targets = config.get("target_modules") or []
        unsupported = [key for key in _PEFT_VARIANTS if config.get(key)]
        if config.get("peft_type") != "LORA" or not targets or not set(targets) <= set(get_args(Target)):
            unsupported.append(f"{config.get('peft_type')} on {targets}")
        if unsupported:
            raise ModelError(f"{source}: adapters with {', '.join(unsupported)} are not supported")
        return cls(rank=config["r"], alpha=config["lora_alpha"], targets=frozenset(targets))


class LowRank(nnx.Module):
    def __init__(self, linear: Linear, settings: LoraSettings):
        (layers, outputs, inputs), (_, output_axis, input_axis) = linear.weight.shape, linear.weight.axes
        source = "base_model.model." + linear.weight.source.removesuffix(".weight")
        self.down = parameter(f"{source}.lora_A.weight", (settings.rank, inputs), (None, input_axis), layers)
        self.up = parameter(f"{source}.lora_B.weight", (outputs, settings.rank), (output_axis, None), layers)
        self.scale = settings.alpha / settings.rank

    def __call__(self, x: Array, dtype: jnp.dtype) -> Array:
        narrow = project(x, self.down[...], dtype) * self.scale
        return project(narrow, self.up[...], dtype)


class Adapter(nnx.Module):
    """Stacked by layer, like the decoder. It starts as shapes alone too."""

    def __init__(self, decoder: Decoder, settings: LoraSettings):
        self.pairs = nnx.data(
            {name: LowRank(getattr(decoder.layers, name), settings) for name in sorted(settings.targets)}
        )

    def updates(self, dtype: jnp.dtype) -> Updates:
        return {name: functools.partial(pair, dtype=dtype) for name, pair in self.pairs.items()}

    def merged_into(self, decoder: Decoder) -> Decoder:
        """A float32 decoder that computes alone what `decoder` does with this adapter."""
        merged = jax.tree.map(lambda weight: weight.astype(jnp.float32), decoder)
        for name, pair in self.pairs.items():
            weight = getattr(merged.layers, name).weight
            change = product("lor,lri->loi", pair.up[...], pair.down[...], jnp.float32)
            weight.set_value(weight[...] + pair.scale * change)
        return merged
