"""Seeded random checkpoints, named `random:SHAPE`, for trying recipes and sizing hardware with no download."""

import json
from pathlib import Path
from typing import Any

import tokenizers

from sumrank_jax.core.errors import ModelError

PREFIX = "random:"
_KEYS = (
    "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads",
    "vocab_size", "tie_word_embeddings",
)  # fmt: skip
SHAPES = {
    "tiny": (2, 32, 64, 4, 2, 288, True),
    "qwen2.5-0.5b": (24, 896, 4864, 14, 2, 151936, True),
    "qwen2.5-3b": (36, 2048, 11008, 16, 2, 151936, True),
    "qwen2.5-7b": (28, 3584, 18944, 28, 4, 152064, False),
    "qwen2.5-32b": (64, 5120, 27648, 40, 8, 152064, False),
    "qwen2.5-72b": (80, 8192, 29568, 64, 8, 152064, False),
}
_CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_CHAT_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def config_of(shape: str) -> dict[str, Any]:
    common = {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2", "max_position_embeddings": 32768}
    return common | dict(zip(_KEYS, SHAPES[shape], strict=True)) | {"rope_theta": 1e6, "rms_norm_eps": 1e-6}


def write_descriptions(name: str, folder: Path) -> None:
    """Write a model folder without weights. Its `random_seed` tells the loader to generate them."""
    if (shape := name.removeprefix(PREFIX)) not in SHAPES:
        raise ModelError(f"no random model {shape!r}: choose from {', '.join(SHAPES)}")
    write_byte_tokenizer(folder)
    (folder / "config.json").write_text(json.dumps(config_of(shape) | {"random_seed": 0}))


def write_byte_tokenizer(folder: Path) -> None:
    """One token for each byte, with Qwen's chat format and its two stop tokens."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(_CONTROL)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", "chat_template": _CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"tokenizer_class": "PreTrainedTokenizerFast"}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [258, 256]}))
