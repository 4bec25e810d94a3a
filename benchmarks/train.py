"""Time our training steps, with default settings, on a JSONL of {"prompt_ids": [...]} lines.

usage: train.py {sft,grpo} MODEL PROMPTS.jsonl [--lora RANK]
An SFT step is 4 prompts with 64 target tokens each. A GRPO step is one prompt, 8 rollouts of exactly 64 tokens, a
reference pass, a free reward and one update. Prints one JSON line, as peers/train.py does: the median step, the first
left out.
"""

import argparse
import itertools
import json
import statistics

import numpy as np
from workload import peak_gib, plain_logprobs, read_prompts, timed

from sumrank_jax.generation.base import Request
from sumrank_jax.generation.engine import Engine
from sumrank_jax.model.packing import Family
from sumrank_jax.training.losses import Grpo
from sumrank_jax.training.policy import TrainableSettings
from sumrank_jax.training.rollouts import reinforce, roll_out
from sumrank_jax.training.sft import imitate
from sumrank_jax.training.trainer import StepSettings, Trainer

parser = argparse.ArgumentParser()
parser.add_argument("stage", choices=["sft", "grpo"])
parser.add_argument("model")
parser.add_argument("prompts")
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--lora", type=int)
args = parser.parse_args()
prompts = itertools.cycle(read_prompts(args.prompts))
policy = TrainableSettings(name=args.model, lora=args.lora and {"rank": args.lora})
trainer = Trainer(policy.load(seed=0), StepSettings(learning_rate=1e-6), args.steps)
reference = trainer.snapshot(trainer.weights.decoder.dtype) if args.stage == "grpo" else None


def sft_step():
    examples = [Family(prompt, [prompt[-128:-64]]) for prompt in itertools.islice(prompts, 4)]
    imitate(trainer, examples)
    return examples[0]


def grpo_step():
    request = Request(next(prompts), 64, temperature=1.0, ignore_stop=True)
    [group] = roll_out(Engine(trainer.snapshot(), policy), [request], 8)
    rewards = [len(policy.tokenizer.decode(rollout.tokens)) / 100 for rollout in group.rollouts]
    before = trainer.logprobs(reference.weights, [group.family], 1.0)
    reinforce(trainer, Grpo(epsilon=0.2, beta=0.001), "sequence", [group], [rewards], before)
    return group.family


families, seconds = zip(
    *(timed(sft_step if args.stage == "sft" else grpo_step) for _ in range(args.steps)), strict=True
)
peak, family = peak_gib(), families[-1]
ours = trainer.logprobs(trainer.weights, [family], 1.0)[0][-1]
gap = float(np.abs(ours - plain_logprobs(trainer.weights, family.prompt, family.continuations[-1])).mean())
assert gap < 0.05, f"log-probabilities differ from the plain decoder's by {gap}"
facts = {"peak_gib": peak, "warm_up_seconds": seconds[0], "logprob_gap_to_plain": round(gap, 5)}
print(
    json.dumps({"peer": f"sumrank {args.stage}", "seconds_per_step": round(statistics.median(seconds[1:]), 2), **facts})
)
