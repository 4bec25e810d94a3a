"""A decoder's shape, read from its checkpoint's config.json."""

from dataclasses import dataclass
from typing import Self

from etils import epath

from sumrank_jax.core.errors import ModelError
from sumrank_jax.model import hub
from sumrank_jax.model.rope import ROPE_TYPES, Rope, rope_type

MODEL_TYPES = ("qwen2", "qwen3", "llama")


@dataclass(frozen=True)
class DecoderConfig:
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_size: int
    vocab_size: int  # rows of the embedding, which can outnumber the tokenizer's tokens
    context_length: int
    rope: Rope
    norm_epsilon: float
    qkv_bias: bool
    qk_norm: bool
    tied: bool

    @classmethod
    def read(cls, source: epath.Path) -> Self:
        config = hub.read_json(source, "config.json")
        rope = config | (config.get("rope_scaling") or config.get("rope_parameters") or {})
        features = {  # what was found, and what is supported
            "architecture": (config.get("model_type"), MODEL_TYPES),
            "RoPE scaling": (rope_type(rope), ROPE_TYPES),
            "partial_rotary_factor": (rope.get("partial_rotary_factor", 1), (1,)),
            "activation": (config.get("hidden_act", "silu"), ("silu",)),
            "quantization": (config.get("quantization_config", {}).get("quant_method"), (None,)),
        } | {key: (config.get(key, False), (False,)) for key in ("use_sliding_window", "attention_bias", "mlp_bias")}
        for feature, (found, supported) in features.items():
            if found not in supported:
                choices = ", ".join(map(str, supported))
                raise ModelError(f"{source}: {feature} {found!r} is not supported (only {choices})")
        try:
            head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
            context_length = config["max_position_embeddings"]
            if rope_type(rope) == "yarn":  # Qwen's docs enable YaRN without raising max_position_embeddings
                trained_length = rope.get("original_max_position_embeddings") or context_length
                context_length = max(context_length, int(trained_length * (rope["factor"] or 1)))
            return cls(
                layers=config["num_hidden_layers"],
                width=config["hidden_size"],
                mlp_width=config["intermediate_size"],
                heads=config["num_attention_heads"],
                kv_heads=config.get("num_key_value_heads") or config["num_attention_heads"],
                head_size=head_size,
                vocab_size=config["vocab_size"],
                context_length=context_length,
                rope=Rope.of(rope, head_size),
                norm_epsilon=config["rms_norm_eps"],
                qkv_bias=config["model_type"] == "qwen2",
                qk_norm=config["model_type"] == "qwen3",
                tied=config.get("tie_word_embeddings", False),
            )
        except KeyError as key:
            raise ModelError(f"{source}: config.json has no {key}") from None
