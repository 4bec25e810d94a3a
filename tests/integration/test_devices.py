"""What can be checked of the GPU and TPU paths on a CPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sumrank_jax.generation import steps
from sumrank_jax.model import attention_kernels
from sumrank_jax.model.forward import Weights
from sumrank_jax.model.loading import decoder_shapes
from sumrank_jax.model.mask import forest_mask
from sumrank_jax.model.packing import Rows
from sumrank_jax.model.sharding import MeshSettings
from sumrank_jax.model.tokenizer import Tokenizer
from sumrank_jax.model.weights import device_bytes
from sumrank_jax.training.losses import CrossEntropy
from sumrank_jax.training.memory import Shapes
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.trainer import accumulate
from tests.plain import forest, plain_attention, with_gradients


def rows_of(count, length, scored):
    return Rows(*(jax.ShapeDtypeStruct((count, size), jnp.int32) for size in (length,) * 3 + (scored,) * 2))


def traced_update(shapes, rows):
    columns = {"weight": jax.ShapeDtypeStruct(rows.targets.shape, jnp.float32)}
    return accumulate.trace(shapes.trained, shapes.trained, shapes.frozen, rows, columns, CrossEntropy(), True)


def assert_matches_plain(backend):
    inputs = forest(past=128)
    found = with_gradients(lambda q, k, v, ends: backend(q, k, v, forest_mask(ends, 512)), *inputs)
    for ours, expected in zip(found, with_gradients(plain_attention, *inputs), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_splash_attention_and_its_gradients_when_interpreted(monkeypatch):
    monkeypatch.setattr(attention_kernels, "SPLASH_BLOCK", 256)
    assert_matches_plain(lambda *inputs: attention_kernels.splash_attention(*inputs, interpret=True))


def test_the_calls_to_cudnn_when_xla_answers_them(monkeypatch):
    real = jax.nn.dot_product_attention
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *a, **k: real(*a, **k | {"implementation": "xla"}))
    monkeypatch.setattr(attention_kernels, "CUDNN_CHUNK", 384)
    assert_matches_plain(attention_kernels.cudnn_attention)


@pytest.mark.parametrize(("platform", "backend"), [("tpu", "splash"), ("cuda", "gathered")])
@pytest.mark.parametrize(
    ("size", "mesh"), [("3b", {"fsdp": 2}), ("7b", {"fsdp": 4}), ("32b", {"tensor": 4}), ("72b", {"tensor": 8})]
)
def test_real_shapes_lower(monkeypatch, platform, backend, size, mesh):
    """The trained sizes' backward pass, and the served sizes' prefill."""
    monkeypatch.setenv("SUMRANK_ATTENTION", backend)
    name, mesh = f"random:qwen2.5-{size}", MeshSettings(**mesh).build()
    length = 8192 if platform == "tpu" else 512  # the length also keeps the two back ends' traces apart
    with jax.set_mesh(mesh):
        if mesh.shape["fsdp"] > 1:
            shapes = Shapes.of(PolicySettings(name=name), mesh, jnp.dtype("bfloat16"))
            traced = traced_update(shapes, rows_of(mesh.size, length, 256))
        else:
            decoder = decoder_shapes(Tokenizer.load(name), "bfloat16", "bfloat16", mesh)
            traced = steps.prefill.trace(Weights(decoder), rows_of(1, length, 0), None, jnp.bfloat16)
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("tpu_custom_call" in text) == (platform == "tpu") and "bf16" in text


@pytest.mark.parametrize(("name", "lora"), [("3b", None), ("7b", {"rank": 16})])
def test_the_dry_run_bounds_what_xla_needs_and_only_weights_are_gathered(name, lora):
    mesh, length = MeshSettings(fsdp=4).build(), 1024
    shapes = Shapes.of(PolicySettings(name=f"random:qwen2.5-{name}", lora=lora), mesh, jnp.dtype("bfloat16"))
    with jax.set_mesh(mesh):
        compiled = traced_update(shapes, rows_of(4, length, 256)).lower().compile()
    memory = compiled.memory_analysis()
    arguments = 2 * device_bytes(shapes.trained) + device_bytes(shapes.frozen)
    assert memory.argument_size_in_bytes == pytest.approx(arguments, rel=1e-3)
    gathered = re.findall(r"= \w+\[([\d,]+)\]\S* all-gather", compiled.as_text())
    assert 0.5 < memory.temp_size_in_bytes / shapes.scratch(length, length, remat=True) <= 1
    # One layer's matrix at a time, or token ids: never a stack of layers, activations or logits.
    assert gathered and all(shape.count(",") < 2 or shape == "4,1024,1" for shape in gathered)
