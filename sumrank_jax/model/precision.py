"""The dtypes for storing and for multiplying weights. Colab's T4 and older CPUs have no fast bfloat16."""

import functools
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

type FloatPrecision = Literal["auto", "bfloat16", "float32"]
# With int8, the layers' matrices are stored in 8 bits, and everything else is the same as with auto.
type Precision = Literal["auto", "bfloat16", "float32", "int8"]


def storage_dtype(precision: Precision) -> jnp.dtype:
    """The type of frozen weights and of the key-value cache."""
    return jnp.dtype("float32" if precision == "float32" else "bfloat16")


def compute_dtype(precision: Precision) -> jnp.dtype:
    """The type of a matrix product's operands. Sums, norms and softmaxes are float32 regardless."""
    if precision in ("auto", "int8"):
        return jnp.dtype("bfloat16" if _has_fast_bfloat16() else "float32")
    return jnp.dtype(precision)


def product(subscripts: str, a: jax.Array, b: jax.Array, dtype: DTypeLike) -> jax.Array:
    """A float32 einsum of operands in `dtype`."""
    precision = "highest" if dtype == jnp.float32 else None  # accelerators would otherwise round float32 operands
    return jnp.einsum(
        subscripts, a.astype(dtype), b.astype(dtype), precision=precision, preferred_element_type=jnp.float32
    )


@functools.cache
def _has_fast_bfloat16() -> bool:
    device = jax.devices()[0]
    if device.platform == "cpu":
        return _cpu_has("bf16")
    capability = str(getattr(device, "compute_capability", 0))  # AMD's GPUs give a name, such as gfx942
    return device.platform == "tpu" or capability.startswith("gfx") or float(capability) >= 8


@functools.cache
def has_fast_int8() -> bool:
    """Only a CPU gains from quantizing activations to int8 too. An accelerator upcasts the weights instead."""
    return jax.default_backend() == "cpu" and _cpu_has("avx2")


def _cpu_has(instructions: str) -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and instructions in info.read_text()
