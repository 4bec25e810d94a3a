"""Estimate the memory that each device needs for a recipe, from shapes alone."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh

from sumrank_jax.model.buckets import bucket
from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.decoder import Decoder
from sumrank_jax.model.footprint import MARGIN, Footprint
from sumrank_jax.model.lora import Adapter
from sumrank_jax.model.packing import LENGTH_UNIT
from sumrank_jax.model.paged_attention import PAGE
from sumrank_jax.model.precision import compute_dtype, storage_dtype
from sumrank_jax.model.runtime import on_cpu, runs_at_once
from sumrank_jax.model.sharding import MESH_AXES, MeshSettings, shards
from sumrank_jax.model.tokenizer import Tokenizer
from sumrank_jax.model.weights import device_bytes, place
from sumrank_jax.rank.options import WithModel
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.run import TrainSettings
from sumrank_jax.training.trainer import StepSettings

_GIB = 2**30
_AROUND_THE_DOCUMENT = 256  # tokens allowed for the template and the query

type Parts = dict[str, float]  # bytes on each device


@dataclass(frozen=True)
class Shapes:
    """A policy's arrays on a mesh, without values."""

    trained: Any
    frozen: Decoder | None
    footprint: Footprint

    @staticmethod
    def of(policy: PolicySettings, mesh: Any, dtype: jnp.dtype) -> "Shapes":
        config = DecoderConfig.read(policy.tokenizer.folder)
        decoder, footprint = (
            Decoder(config, dtype, policy.tokenizer.vocab_size),
            Footprint(config, mesh, dtype.itemsize),
        )
        if policy.lora is None:
            return Shapes(place(decoder, "float32", mesh), None, footprint)
        adapter = place(Adapter(decoder, policy.lora), "float32", mesh)
        return Shapes(adapter, place(decoder, storage_dtype(policy.dtype), mesh), footprint)

    def backward(self, tokens: int, length: int, remat: bool, earlier: int = 0) -> int:
        return self.footprint.backward(
            tokens, length, device_bytes(self.trained), self.frozen is not None, remat, earlier
        )


def longest_prompt(policy: PolicySettings) -> int:
    return policy.prompt.document_tokens + _AROUND_THE_DOCUMENT


def rollout_slots(settings: TrainSettings, cpu: bool, split: int) -> tuple[int, int]:
    """The most slots and pages that GRPO's sampling takes on each of `split` batch shards."""
    policy, grpo = settings.policy, settings.grpo
    assert grpo
    groups = min(2 * -(-grpo.batch_size // grpo.updates), max(1, policy.sequences(cpu, split) // grpo.rollouts))
    slots = -(-bucket(groups, 1) // split)
    return slots, bucket(slots * -(-(longest_prompt(policy) + grpo.rollouts * policy.max_tokens) // PAGE), 16, steps=8)


def phases(settings: TrainSettings, shapes: Shapes, cpu: bool) -> dict[str, Parts]:
    """What each device holds at the peak of each phase. Temporary arrays are counted with their margin."""
    policy, grpo, footprint = settings.policy, settings.grpo, shapes.footprint
    mesh, stored, prompt = footprint.mesh, storage_dtype(policy.dtype).itemsize, longest_prompt(policy)
    split, copies = shards("batch", mesh), runs_at_once(mesh.size) if cpu else 1
    trained, frozen = device_bytes(shapes.trained), device_bytes(shapes.frozen)
    snapshot = trained if policy.lora else trained * stored // 4
    held: Parts = {"weights": trained + frozen, "optimizer": 2 * trained}

    def update(step: StepSettings, rollouts: int) -> Parts:
        length = bucket(prompt + rollouts * policy.max_tokens, LENGTH_UNIT)
        temporary = shapes.backward(max(step.tokens_at_once(cpu), length), length, step.remats(cpu, length))
        return {"gradients": copies * trained, "backward pass": copies * MARGIN * temporary}

    found = {"sft": held | update(settings.sft, 1)} if settings.sft else {}
    if grpo is None:
        return found
    slots, pages = rollout_slots(settings, cpu, split)
    length = bucket(prompt, LENGTH_UNIT)
    tokens = max(policy.pass_tokens(cpu, split) // split, length)
    # One pass's keys and values still wait for slots while the next pass runs, so two are held.
    prefill = copies * MARGIN * footprint.prefill(tokens, length) + 2 * footprint.cache(tokens, stored)
    sampling: Parts = {
        "sampler": snapshot + (snapshot + frozen) * (mesh.shape["fsdp"] if mesh.shape["fsdp"] > 1 else 0),
        "cache": min(footprint.cache(pages * PAGE, stored), (policy.cache_gib or math.inf) * _GIB / split),
        "prefill": prefill + MARGIN * footprint.decode(slots * grpo.rollouts, grpo.rollouts, pages, gathered=False),
    }
    held = held | {"reference": snapshot * grpo.needs_reference}
    return found | {"grpo, sampling": held | sampling, "grpo, updating": held | update(grpo, grpo.rollouts)}


def memory_report(settings: TrainSettings, devices: int | None) -> str:
    """The estimate as text, for `devices` accelerators or else for this machine's devices."""
    policy = settings.policy
    mesh = _abstract(policy.mesh, devices or jax.device_count())
    shapes = Shapes.of(policy, mesh, storage_dtype(policy.dtype) if devices else compute_dtype(policy.dtype))
    lines = [f"Trainer: {policy.name} on a mesh of {dict(mesh.shape)}, in GiB on each device"]
    for name, parts in phases(settings, shapes, devices is None and on_cpu()).items():
        listed = ", ".join(f"{part} {size / _GIB:.1f}" for part, size in parts.items())
        lines.append(f"  {name}: {sum(parts.values()) / _GIB:.1f} ({listed})")
    for role, part in (("Teacher", settings.teach.teacher), ("Ranker", settings.grpo and settings.grpo.ranker)):
        if isinstance(part, WithModel):
            lines += _served(role, part.model.name, part.model.kind == "local")
    return "\n".join(lines)


def _served(role: str, name: str, local: bool) -> list[str]:
    tokenizer = Tokenizer.load(name)
    config = DecoderConfig.read(tokenizer.folder)
    decoder = Decoder(config, jnp.dtype("bfloat16"), tokenizer.vocab_size)
    sizes = {n: device_bytes(place(decoder, "bfloat16", _abstract(MeshSettings(tensor=n), n))) for n in (1, 2, 4, 8)}
    cache = Footprint(config, _abstract(MeshSettings(), 1), 2).cache(8192)
    where = "the trainer's devices, besides the above" if local else "devices of its own"
    return [
        f"{role}: {name} in bfloat16, on {where}",
        "  weights on each: " + ", ".join(f"{size / _GIB:.1f} with tensor={n}" for n, size in sizes.items()),
        f"  cache, over all of them: {cache / _GIB:.1f} for each 8,192 tokens",
    ]


def _abstract(mesh: MeshSettings, devices: int) -> AbstractMesh:
    return AbstractMesh(mesh.shape(devices), MESH_AXES, (jax.sharding.AxisType.Auto,) * 3)
