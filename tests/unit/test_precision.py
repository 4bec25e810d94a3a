from types import SimpleNamespace

import jax
import pytest

from sumrank_jax.model import precision


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ({"platform": "gpu", "compute_capability": "7.5"}, "float32"),  # Colab's T4
        ({"platform": "gpu", "compute_capability": "8.0"}, "bfloat16"),
        ({"platform": "gpu", "compute_capability": "12.0"}, "bfloat16"),
        ({"platform": "gpu", "compute_capability": "gfx942"}, "bfloat16"),
        ({"platform": "tpu"}, "bfloat16"),
        ({"platform": "METAL"}, "float32"),
    ],
)
def test_products_are_bfloat16_only_on_accelerators_that_are_fast_at_it(device, dtype, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(**device)])
    monkeypatch.setattr(precision, "_has_fast_bfloat16", precision._has_fast_bfloat16.__wrapped__)
    assert precision.compute_dtype("auto") == dtype
