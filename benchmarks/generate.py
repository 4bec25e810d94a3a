"""Time greedy generation by our engine, with its default settings, on a JSONL of {"prompt_ids": [...]} lines.

usage: generate.py MODEL PROMPTS.jsonl
Every prompt gets exactly --max-new-tokens. Prints one JSON line, as peers/generate.py does; loading is not timed.
"""

import argparse
import json

import numpy as np
from workload import peak_gib, plain_logits, read_prompts, timed

from sumrank_jax.generation.base import Request
from sumrank_jax.generation.local import LocalSettings

parser = argparse.ArgumentParser()
parser.add_argument("model")
parser.add_argument("prompts")
parser.add_argument("--max-new-tokens", type=int, default=64)
parser.add_argument("--dtype", default="auto")
args = parser.parse_args()
prompts = read_prompts(args.prompts)
engine = LocalSettings(name=args.model, dtype=args.dtype).build()


def generate(prompts):
    return engine.generate([Request(prompt, args.max_new_tokens, ignore_stop=True) for prompt in prompts])


# Other tokens in the same shapes, so that the timed run compiles nothing. The engine keeps nothing between calls.
others = [[(token + 1) % engine.tokenizer.vocab_size for token in prompt] for prompt in prompts]
_, warm_up = timed(lambda: generate(others))
completions, seconds = timed(lambda: generate(prompts))
peak = peak_gib()

# Rounding flips near-ties, so the check is that the plain decoder finds every chosen token as good as its best.
shortest = min(range(len(prompts)), key=lambda index: len(prompts[index]))
prompt, tokens = prompts[shortest], completions[shortest].tokens
logits = plain_logits(engine.model.weights, [*prompt, *tokens])[len(prompt) - 1 : -1]
shortfall = logits.max(-1) - logits[np.arange(len(tokens)), tokens]
# int8 rounds activations far more coarsely, so single tokens can differ by more.
assert shortfall.mean() < 0.05 and (args.dtype == "int8" or shortfall.max() < 0.5), (
    f"the plain decoder disagrees: {shortfall}"
)

sizes = {"prompt_tokens": sum(map(len, prompts)), "new_tokens": sum(len(each.tokens) for each in completions)}
facts = {"warm_up_seconds": warm_up, "peak_gib": peak, "same_token_as_plain": float((shortfall == 0).mean())}
print(json.dumps({"peer": "sumrank", "batch": engine.max_sequences, **sizes, "seconds": seconds, **facts}))
