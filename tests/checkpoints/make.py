"""Write the tiny random checkpoints beside this file, with the logits that transformers gives for them.

usage: PYTHONPATH=. python tests/checkpoints/make.py      (needs torch and transformers)
"""

from pathlib import Path

import numpy as np
import torch
import transformers

from sumrank_jax.model.random import write_byte_tokenizer

HERE = Path(__file__).parent

# The vocabulary has rows past the tokenizer's 259, as Qwen's has. Llama's 9 query heads don't divide a mesh.
COMMON = {"vocab_size": 288, "num_hidden_layers": 2, "intermediate_size": 48, "max_position_embeddings": 8192}
CONFIGS = {
    "qwen2": transformers.Qwen2Config(
        **COMMON, hidden_size=32, num_attention_heads=8, num_key_value_heads=2, rope_theta=731.0
    ),
    "qwen3": transformers.Qwen3Config(
        **COMMON, hidden_size=24, head_dim=8, num_attention_heads=8, num_key_value_heads=4, tie_word_embeddings=True
    ),
    "llama": transformers.LlamaConfig(
        **COMMON, hidden_size=72, num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True
    ),
}

for name, config in CONFIGS.items():
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    with torch.no_grad():
        for key, weight in model.named_parameters():  # biases and norm scales too, so that dropping one shows
            weight.normal_(1.0 if "norm" in key else 0.0, 0.2)
        tokens = torch.randint(0, 256, (2, 40))
        logits = model(tokens).logits
    model.save_pretrained(HERE / name)
    write_byte_tokenizer(HERE / name)
    np.savez_compressed(HERE / name / "reference.npz", tokens=tokens.numpy(), logits=logits.numpy())
