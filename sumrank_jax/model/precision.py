"""Which type holds weights and which multiplies them: Colab's T4 and older CPUs have no fast bfloat16."""

import functools
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

type Precision = Literal["auto", "bfloat16", "float32"]


def storage_dtype(precision: Precision) -> jnp.dtype:
    """The type of frozen weights and of the key-value cache."""
    return jnp.dtype("float32" if precision == "float32" else "bfloat16")


def compute_dtype(precision: Precision) -> jnp.dtype:
    """The type of a matrix product's operands. Sums, norms and softmaxes are float32 regardless."""
    if precision == "auto":
        return jnp.dtype("bfloat16" if _has_fast_bfloat16() else "float32")
    return jnp.dtype(precision)


def product(subscripts: str, a: jax.Array, b: jax.Array, dtype: DTypeLike) -> jax.Array:
    """A float32 einsum of operands in `dtype`. Each index must appear in two of the three terms."""
    if dtype == jnp.float32:  # accelerators would otherwise round the operands
        return jnp.einsum(subscripts, a.astype(dtype), b.astype(dtype), precision="highest")
    return _half_product(subscripts, a, b)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _half_product(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.einsum(subscripts, a.astype(jnp.bfloat16), b.astype(jnp.bfloat16), preferred_element_type=jnp.float32)


def _half_product_forward(subscripts: str, a: jax.Array, b: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return _half_product(subscripts, a, b), (a, b)


def _half_product_backward(subscripts: str, saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, ...]:
    """JAX's own rule multiplies a float32 gradient by a bfloat16 operand, which misses every fast kernel."""
    a, b = saved
    left, right, out = subscripts.replace("->", ",").split(",")
    return (
        _half_product(f"{out},{right}->{left}", gradient, b).astype(a.dtype),
        _half_product(f"{out},{left}->{right}", gradient, a).astype(b.dtype),
    )


_half_product.defvjp(_half_product_forward, _half_product_backward)


@functools.cache
def _has_fast_bfloat16() -> bool:
    device = jax.devices()[0]
    if device.platform == "cpu":
        info = Path("/proc/cpuinfo")
        return info.exists() and "bf16" in info.read_text()
    return device.platform == "tpu" or float(getattr(device, "compute_capability", 0)) >= 8
