"""The memory that each device needs for a recipe, from shapes alone."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh

from sumrank_jax.generation.engine import ACCELERATOR_SEQUENCES
from sumrank_jax.generation.steps import pool_shards
from sumrank_jax.model.buckets import bucket
from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.decoder import Decoder
from sumrank_jax.model.forward import LOGITS_AT_ONCE
from sumrank_jax.model.lora import Adapter
from sumrank_jax.model.mask import BLOCK
from sumrank_jax.model.packing import LENGTH_UNIT
from sumrank_jax.model.precision import storage_dtype
from sumrank_jax.model.runtime import on_cpu, runs_at_once
from sumrank_jax.model.sharding import MESH_AXES, MeshSettings, shards
from sumrank_jax.model.tokenizer import Tokenizer
from sumrank_jax.model.weights import device_bytes, place
from sumrank_jax.rank.options import WithModel
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.run import TrainSettings
from sumrank_jax.training.trainer import StepSettings

_GIB = 2**30
_AROUND_THE_DOCUMENT = 256  # tokens of the template and the query


@dataclass(frozen=True)
class Shapes:
    """A policy's arrays on a mesh, without values."""

    trained: Any
    frozen: Decoder | None
    config: DecoderConfig
    mesh: AbstractMesh
    half: int  # bytes in a number of the frozen weights and the cache

    @staticmethod
    def of(policy: PolicySettings, mesh: Any, dtype: jnp.dtype) -> "Shapes":
        config, stored = DecoderConfig.read(policy.tokenizer.folder), storage_dtype(policy.dtype)
        decoder = Decoder(config, dtype, policy.tokenizer.vocab_size)
        if policy.lora is None:
            return Shapes(place(decoder, "float32", mesh), None, config, mesh, stored.itemsize)
        adapter = place(Adapter(decoder, policy.lora), "float32", mesh)
        return Shapes(adapter, place(decoder, stored, mesh), config, mesh, stored.itemsize)

    def scratch(self, tokens: int, length: int, remat: bool) -> int:
        """An estimate, from above, of a backward pass's own arrays for `tokens` tokens in rows of `length`."""
        config, split = self.config, shards("mlp", self.mesh)
        heads = (config.heads + config.kv_heads) * config.head_size * 2
        layer = 4 * (2 * config.width + (heads + 2 * config.mlp_width) // split)
        kept = config.layers * tokens * (4 * config.width if remat else layer)
        scores = 4 * 4 * config.heads * BLOCK * length
        logits = 3 * 4 * LOGITS_AT_ONCE * (tokens // length) * config.vocab_size // split
        # The head and one layer are whole on each device, with their gradients if they are trained.
        copies = 3 if self.frozen is None else 1
        whole = 4 * copies * config.width * (config.vocab_size + heads + 3 * config.mlp_width) // split
        return device_bytes(self.trained) + kept + 3 * tokens * layer + scores + logits + whole


def cache_bytes(config: DecoderConfig, tokens: int, number: int = 2) -> int:
    return 2 * config.layers * config.kv_heads * config.head_size * number * tokens


def memory_report(settings: TrainSettings, devices: int | None) -> str:
    """For `devices` accelerators, or for the devices here."""
    policy, grpo, cpu = settings.policy, settings.grpo, devices is None and on_cpu()
    mesh = _abstract(policy.mesh, devices or jax.device_count())
    shapes = Shapes.of(policy, mesh, storage_dtype(policy.dtype))
    trained, prompt = device_bytes(shapes.trained), policy.prompt.document_tokens + _AROUND_THE_DOCUMENT
    copy = trained if policy.lora else trained * shapes.half // 4
    held = {"weights": trained + device_bytes(shapes.frozen), "optimizer": 2 * trained}

    def update(step: StepSettings, rollouts: int) -> dict[str, int]:
        length = bucket(prompt + rollouts * policy.max_tokens, LENGTH_UNIT)
        tokens = max(step.tokens_at_once(cpu) // length, 1) * length
        lanes, scratch = runs_at_once(mesh.size) if cpu else 1, shapes.scratch(tokens, length, step.remats(cpu, length))
        return {"gradients": lanes * trained, "backward pass": lanes * scratch}

    groups = min(
        2 * -(-grpo.batch_size // grpo.updates), (policy.max_sequences or ACCELERATOR_SEQUENCES) // grpo.rollouts
    )
    cache = cache_bytes(shapes.config, groups * (prompt + grpo.rollouts * policy.max_tokens), shapes.half)
    sampling = {
        "sampler": copy,
        "cache": int(min(cache, (policy.cache_gib or math.inf) * _GIB)) // pool_shards(shapes.config, mesh),
        "prefill": shapes.scratch(16384, 16384, remat=True) - trained,
    }
    phases = {"sft": held | update(settings.sft, 1)} if settings.sft else {}
    phases["grpo, sampling"] = held | {"reference": copy} | sampling
    phases["grpo, updating"] = held | {"reference": copy} | update(grpo, grpo.rollouts)
    lines = [f"Trainer: {policy.name} on a mesh of {dict(mesh.shape)}, in GiB on each device"]
    for name, parts in phases.items():
        listed = ", ".join(f"{part} {size / _GIB:.1f}" for part, size in parts.items())
        lines.append(f"  {name}: {sum(parts.values()) / _GIB:.1f} ({listed})")
    for role, part in (("Teacher", settings.teach.teacher), ("Ranker", grpo.ranker)):
        if isinstance(part, WithModel):
            lines += _served(role, part.model.name, part.model.kind == "local")
    return "\n".join(lines)


def _served(role: str, name: str, local: bool) -> list[str]:
    tokenizer = Tokenizer.load(name)
    config = DecoderConfig.read(tokenizer.folder)
    decoder = Decoder(config, jnp.dtype("bfloat16"), tokenizer.vocab_size)
    sizes = {n: device_bytes(place(decoder, "bfloat16", _abstract(MeshSettings(tensor=n), n))) for n in (1, 2, 4, 8)}
    where = "the trainer's devices, besides the above" if local else "devices of its own"
    return [
        f"{role}: {name} in bfloat16, on {where}",
        "  weights on each: " + ", ".join(f"{size / _GIB:.1f} with tensor={n}" for n, size in sizes.items()),
        f"  cache, over all of them: {cache_bytes(config, 8192) / _GIB:.1f} for each 8,192 tokens",
    ]


def _abstract(mesh: MeshSettings, devices: int) -> AbstractMesh:
    return AbstractMesh(mesh.shape(devices), MESH_AXES, (jax.sharding.AxisType.Auto,) * 3)
