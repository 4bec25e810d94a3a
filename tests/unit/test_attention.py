import numpy as np
import pytest

from sumrank_jax.model.attention import attention
from sumrank_jax.model.mask import forest_mask
from sumrank_jax.model.packing import Family, pack
from tests.plain import forest, plain_attention, with_gradients


@pytest.mark.parametrize("past", [0, 128])
def test_attention_and_its_gradients_match_a_full_mask(past):
    inputs = forest(past)
    ours = with_gradients(lambda q, k, v, ends: attention(q, k, v, forest_mask(ends, 512)), *inputs)
    for found, expected in zip(ours, with_gradients(plain_attention, *inputs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_keys_of_other_prompts_are_skipped():
    [batch] = pack([Family([first] * 512) for first in range(4)], 2048)
    assert forest_mask(batch.rows.ends, 2048).counts.tolist() == [[128, 256, 384, 512] * 4]
