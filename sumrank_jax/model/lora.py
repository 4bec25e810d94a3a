"""LoRA adapters on the decoder's projections, stored in PEFT's format."""

import functools
from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from pydantic import Field, ValidationError

from sumrank_jax.core.errors import ModelError
from sumrank_jax.core.settings import Settings
from sumrank_jax.model.decoder import Decoder, Linear, Updates, parameter
from sumrank_jax.model.precision import product
from sumrank_jax.model.projection import project

Target = Literal["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
# PEFT config keys with which a trained adapter still computes plain LoRA. Any other key that is set is rejected, which
# also covers variants that PEFT adds later.
_PLAIN_KEYS = frozenset([
    "r", "lora_alpha", "target_modules", "exclude_modules", "layers_pattern", "task_type", "base_model_name_or_path",
    "revision", "auto_mapping", "peft_version", "inference_mode", "lora_dropout", "fan_in_fan_out", "megatron_core",
    "qalora_group_size", "runtime_config", "ensure_weight_tying", "eva_config", "corda_config", "astra_config",
    "loftq_config", "lora_ga_config",
])  # fmt: skip
_PLAIN_VALUES: dict[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    # The other initializations, such as PiSSA and OLoRA, also change the base model's weights.
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal", "mica", "nora"),
}


class LoraSettings(Settings):
    rank: int = Field(16, gt=0)
    alpha: float = Field(32, gt=0)
    targets: frozenset[Target] = Field(frozenset(get_args(Target)), min_length=1)

    def to_peft(self, base: str) -> dict[str, Any]:
        config = {"r": self.rank, "lora_alpha": self.alpha, "target_modules": sorted(self.targets)}
        return config | {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": base}

    @classmethod
    def from_peft(cls, config: dict[str, Any], source: str) -> Self:
        """`source` names the file, for errors."""
        if missing := [key for key in ("peft_type", "r", "lora_alpha", "target_modules") if config.get(key) is None]:
            raise ModelError(f"{source} has no {missing[0]!r}")
        for key, value in config.items():
            unset = value is None or value is False or value in ([], {})
            if not (unset or key in _PLAIN_KEYS or value in _PLAIN_VALUES.get(key, ())):
                raise ModelError(f"{source}: only plain LoRA is supported, not {key}={value!r}")
        try:
            return cls(rank=config["r"], alpha=config["lora_alpha"], targets=config["target_modules"])
        except ValidationError as error:
            first = error.errors()[0]
            key = {"rank": "r", "alpha": "lora_alpha", "targets": "target_modules"}[str(first["loc"][0])]
            raise ModelError(f"{source}: {key}={config[key]!r} is not supported: {first['msg']}") from None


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
    """Like the decoder, it is stacked by layer, and a new instance holds only shapes."""

    def __init__(self, decoder: Decoder, settings: LoraSettings):
        self.pairs = nnx.data(
            {name: LowRank(getattr(decoder.layers, name), settings) for name in sorted(settings.targets)}
        )

    def updates(self, dtype: jnp.dtype) -> Updates:
        return {name: functools.partial(pair, dtype=dtype) for name, pair in self.pairs.items()}

    def merged_into(self, decoder: Decoder) -> Decoder:
        """A float32 copy of `decoder` with this adapter merged into its weights."""
        merged = jax.tree.map(lambda weight: weight.astype(jnp.float32), decoder)
        for name, pair in self.pairs.items():
            weight = getattr(merged.layers, name).weight
            change = product("lor,lri->loi", pair.up[...], pair.down[...], jnp.float32)
            weight.set_value(weight[...] + pair.scale * change)
        return merged
