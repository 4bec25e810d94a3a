"""Our side of accelerator.py, which passes the work's sizes as JSON."""

import json
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from sumrank_jax.generation.base import Request
from sumrank_jax.generation.engine import Engine, EngineSettings
from sumrank_jax.model.attention import attention, backend_name
from sumrank_jax.model.loading import load_model, with_new_adapter
from sumrank_jax.model.lora import LoraSettings
from sumrank_jax.model.mask import forest_mask
from sumrank_jax.model.packing import Family
from sumrank_jax.model.random import config_of
from sumrank_jax.model.sharding import MeshSettings
from sumrank_jax.training.losses import CrossEntropy, Grpo, token_weights
from sumrank_jax.training.rollouts import reinforce, roll_out
from sumrank_jax.training.trainer import StepSettings, Trainer
from tests.plain import forest, plain_attention, plain_logits, plain_logprobs, with_gradients

work, generator = SimpleNamespace(**json.loads(sys.argv[1])), np.random.default_rng(0)


def say(name, value):
    print(json.dumps({name: value}), flush=True)


def measure(name, run, flops=None, rounds=2):
    """The best of some rounds, after one that compiles. `run` waits for its result."""
    seconds = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    best = min(seconds[1:])
    rate = {"tflops": flops / best / 1e12} if flops else {}
    say(name, {"seconds": round(best, 5), "first_seconds": round(seconds[0], 2)} | rate)


def texts(count, length):
    return generator.integers(0, 256, (count, length)).tolist()


def forward_flops(config, length):
    """Of one prompt: the layers' projections, and attention over the keys that a token sees."""
    inner = config.heads * config.head_size
    weights = config.width * (2 * inner + 2 * config.kv_heads * config.head_size + 3 * config.mlp_width)
    return config.layers * length * 2 * weights, config.layers * length * 2 * inner * length


def check_attention(config, dtype):
    *inputs, ends = forest(128, config.heads, config.kv_heads, config.head_size)
    q, k, v = (jnp.asarray(x * config.head_size**-0.25, dtype) for x in inputs)
    ours = with_gradients(lambda q, k, v, ends: attention(q, k, v, forest_mask(ends, 512)), q, k, v, ends)
    with jax.default_matmul_precision("highest"):
        plain = with_gradients(plain_attention, *(x.astype("float32") for x in (q, k, v)), ends)
    gap = max(float(jnp.linalg.norm(a - b) / jnp.linalg.norm(b)) for a, b in zip(ours, plain, strict=True))
    assert gap < 0.03, f"attention or its gradients differ from the plain ones by {gap:.1%}"
    say("attention_check", {"backend": backend_name(dtype, config.head_size), "relative_gap": gap})


def check_engine(engine, weights, length):
    """Rounding flips near-ties, so each chosen token must only be as good as the plain decoder's best."""
    requests = [Request(prompt, 16, ignore_stop=True) for prompt in texts(2, length)]
    completions = engine.generate(requests)
    drafted = engine.generate([replace(r, sources=[c.tokens]) for r, c in zip(requests, completions, strict=True)])
    gaps = []
    for request, completion in zip(requests * 2, completions + drafted, strict=True):
        logits = plain_logits(weights, [*request.prompt, *completion.tokens])[len(request.prompt) - 1 : -1]
        gaps.append(float((logits.max(-1) - logits[np.arange(16), completion.tokens]).max()))
    assert max(gaps) < 0.1, f"the plain decoder disagrees: {gaps}"
    say("engine_check", {"logit_gap": max(gaps)})


def check_shared_prompt(trainer):
    family = Family(*texts(1, 300), texts(3, 16))
    [ours] = trainer.logprobs(trainer.weights, [family], 1.0)
    plain = [plain_logprobs(trainer.weights, family.prompt, each) for each in family.continuations]
    gap = float(np.abs(np.array(ours) - plain).mean())
    assert gap < 0.05, f"log-probabilities differ from the plain decoder's by {gap}"
    say("shared_prompt_check", {"logprob_gap": gap})


def time_generation(engine, config):
    def generate(tokens, new):
        return lambda: engine.generate([Request(p, new, ignore_stop=True) for p in texts(work.prompts, tokens)])

    def prefill():
        for _, prefix, _ in engine.prefill([Family(prompt) for prompt in texts(work.prompts, work.tokens)]):
            last = prefix.cache
        jax.block_until_ready(last)

    measure("generate", generate(work.tokens, work.new))
    # The last layer makes only keys and values.
    flops = work.prompts * sum(forward_flops(replace(config, layers=config.layers - 1), work.tokens))
    measure("prefill", prefill, flops)
    measure("selective", generate(work.selective, work.new))


def time_training(trainer, config):
    def sft():
        families = [Family(prompt, texts(1, work.new)) for prompt in texts(work.batch, work.tokens - work.new)]
        weights = token_weights([work.new] * work.batch, "token")
        trainer.update(CrossEntropy(), families, weight=[[weight] for weight in weights])

    def grpo():
        request = Request(*texts(1, work.tokens), work.new, temperature=1.0, ignore_stop=True)
        [group] = roll_out(Engine(trainer.snapshot(), EngineSettings()), [request], work.rollouts)
        before = trainer.logprobs(reference.weights, [group.family], 1.0)
        reinforce(trainer, Grpo(epsilon=0.2, beta=0.001), "sequence", [group], [range(work.rollouts)], before)

    # What is recomputed in the backward pass doesn't count. Frozen weights need no gradient of their own.
    projections, mixing = forward_flops(config, work.tokens)
    measure("sft", sft, work.batch * ((2 if work.lora else 3) * projections + 3 * mixing))
    reference = trainer.snapshot(trainer.weights.decoder.dtype)
    measure("grpo", grpo)


def main():
    say("device", {"kind": jax.devices()[0].device_kind, "jax": jax.__version__})
    say("config", config_of(work.shape))
    model = load_model(f"random:{work.shape}", MeshSettings().build())
    config, dtype = model.weights.decoder.config, model.weights.decoder.dtype
    check_attention(config, dtype)
    check_engine(Engine(model), model.weights, work.selective)
    matrix = jax.random.normal(jax.random.key(0), (work.matrix, work.matrix), dtype)
    square = jax.jit(lambda a: jnp.matmul(a, a, preferred_element_type="float32"))
    measure("ceiling", lambda: jax.block_until_ready([square(matrix) for _ in range(10)]), 20 * work.matrix**3)
    time_generation(Engine(model), config)
    model = with_new_adapter(model, LoraSettings(rank=work.lora), seed=0) if work.lora else model
    trainer = Trainer(model, StepSettings(learning_rate=1e-6), updates=10)
    check_shared_prompt(trainer)
    time_training(trainer, config)


main()
