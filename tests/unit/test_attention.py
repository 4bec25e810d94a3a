import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sumrank_jax.model.attention import attention
from sumrank_jax.model.mask import forest_mask
from sumrank_jax.model.packing import Family, pack


def plain(q, k, v, ends):
    keys, queries = jnp.arange(k.shape[1]), jnp.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None]
    return jax.nn.dot_product_attention(q, k, v, mask=((keys <= queries) & (queries < ends[:, None]))[:, None], scale=1)


def forest(past):
    """q, k, v and ends of two rows of 512 tokens, after `past` earlier ones."""
    generator = np.random.default_rng(0)

    def text(length):
        return generator.integers(0, 99, length).tolist()

    [batch] = pack([Family([1, 2, 3, *text(n)], [text(30), text(9)]) for n in (300, 250, 100, 60)], 1024, 2)
    ends = np.concatenate([np.full((2, past), 512 + past), batch.rows.ends + past], 1)
    shapes = (2, 512, 4, 8), (2, 512 + past, 2, 8), (2, 512 + past, 2, 8)
    return *(generator.standard_normal(shape, np.float32) for shape in shapes), ends


def with_gradients(attend, q, k, v, ends):
    def run(q, k, v):
        mixed, backward = jax.vjp(lambda *inputs: attend(*inputs, ends), q, k, v)
        return mixed, *backward(jnp.sin(q))

    return jax.jit(run)(q, k, v)


@pytest.mark.parametrize("past", [0, 128])
def test_attention_and_its_gradients_match_a_full_mask(past):
    inputs = forest(past)
    ours = with_gradients(lambda q, k, v, ends: attention(q, k, v, forest_mask(ends, 512)), *inputs)
    for found, expected in zip(ours, with_gradients(plain, *inputs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_keys_of_other_prompts_are_skipped():
    [batch] = pack([Family([first] * 512) for first in range(4)], 2048)
    assert forest_mask(batch.rows.ends, 2048).counts.tolist() == [[256, 512] * 4]
