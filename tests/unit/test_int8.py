import jax
import numpy as np
import pytest

from sumrank_jax.generation.base import Request, Scoring
from sumrank_jax.generation.local import LocalSettings
from sumrank_jax.model import projection
from sumrank_jax.model.int8 import to_int8
from sumrank_jax.model.weights import device_bytes
from sumrank_jax.rank.cross_encoder import CrossEncoderSettings
from tests.plain import CHECKPOINTS, plain_logits, tiny

PROMPT = list(range(5, 60))


@pytest.mark.parametrize("activations_too", [False, True])
def test_a_product_is_that_of_the_rounded_operands(activations_too, monkeypatch):
    monkeypatch.setattr(projection, "has_fast_int8", lambda: activations_too)
    generator = np.random.default_rng(0)
    x = generator.standard_normal((2, 5, 96), np.float32)
    weight = generator.standard_normal((40, 96), np.float32) * np.logspace(-3, 3, 40, dtype=np.float32)[:, None]
    x[0, 0], weight[7] = 0, 0

    def rounded(rows):
        step = np.maximum(np.abs(rows).max(-1, keepdims=True), 1e-20) / 127
        return np.round(rows / step) * step

    values, scales = projection.quantize(weight)
    ours = projection.project_int8(x, values, scales[:, 0], np.float32)
    expected = (rounded(x) if activations_too else x) @ rounded(weight).T
    size = np.abs(weight).max(1) + 1e-20
    np.testing.assert_allclose(ours / size, expected / size, atol=1e-4)


def test_quantizing_while_loading_equals_quantizing_afterwards_and_halves_the_layers():
    whole, loaded = (tiny(dtype=dtype).model.weights.decoder for dtype in ("auto", "int8"))
    exact = tiny().model.weights.decoder.layers
    for ours, expected in zip(*map(jax.tree.leaves, (loaded.layers.up_proj, to_int8(exact).up_proj)), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-6)
    assert loaded.layers.up_proj.weight.dtype == np.int8
    assert device_bytes(loaded.layers) < 0.62 * device_bytes(whole.layers)
    assert tiny(dtype="int8").fingerprint != tiny(dtype="auto").fingerprint


def test_an_int8_decoder_is_close_to_the_exact_one_and_the_same_on_a_mesh():
    engine = tiny(dtype="int8")
    sharded = LocalSettings(name=str(CHECKPOINTS / "qwen2"), dtype="int8", mesh={"fsdp": 2, "tensor": 2}).build()
    [completion] = engine.generate([Request(PROMPT, 6, ignore_stop=True)])
    logits = plain_logits(tiny().model.weights, [*PROMPT, *completion.tokens])[len(PROMPT) - 1 : -1, :259]
    assert (logits.max(-1) - logits[np.arange(6), completion.tokens]).max() < 0.2 * logits.std()
    exact, ours, on_mesh = (
        each.score([Scoring(PROMPT, [[token] for token in range(16)])])[0] for each in (tiny(), engine, sharded)
    )
    assert 0 < np.abs(np.subtract(ours, exact)).mean() < 0.1 * np.std(exact)
    assert np.abs(np.subtract(on_mesh, ours)).mean() < 0.1 * np.std(exact)


@pytest.mark.parametrize("name", ["cross-encoder", "modernbert"])
def test_an_int8_encoder_is_close_to_the_exact_one(name):
    pairs = [("the cat", text) for text in ("the cat sat", "a dog", "on the mat", "the dog sat on the cat", "cat")]
    exact, ours = (
        np.array(CrossEncoderSettings(model=str(CHECKPOINTS / name), dtype=dtype).build().scorer.score(pairs))
        for dtype in ("float32", "int8")
    )
    assert 0 < np.abs(ours - exact).mean() < 0.2 * exact.std()
