"""Attention on the accelerators' flash kernels: cuDNN's on Ampere and later GPUs, and splash attention on TPUs.

Neither kernel can express the trie mask of packed rows compactly, so each gets a dense mask for one chunk of queries at
a time, with only the keys up to that chunk's end.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from sumrank_jax.model.mask import COSTLY, Mask, visible

CUDNN_CHUNK = 1024
SPLASH_CHUNK = 4096  # splash attention skips masked blocks by itself
SPLASH_BLOCK = 512


def cudnn_attention(q: Array, k: Array, v: Array, mask: Mask) -> Array:
    def kernel(q: Array, k: Array, v: Array, seen: Array) -> Array:
        return jax.nn.dot_product_attention(q, k, v, mask=seen[:, None], scale=1.0, implementation="cudnn")

    return _by_chunk(kernel, CUDNN_CHUNK, q, k, v, mask)


def cudnn_causal_attention(q: Array, k: Array, v: Array, _: Mask) -> Array:
    mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True, scale=1.0, implementation="cudnn")
    return checkpoint_name(mixed, COSTLY)


def splash_attention(q: Array, k: Array, v: Array, mask: Mask, interpret: bool = False) -> Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    sizes = splash.BlockSizes(*[SPLASH_BLOCK] * 8)  # type: ignore[arg-type]  # its first 8 fields are the blocks

    def padded(x: Array, *axes: int) -> Array:
        return jnp.pad(x, [(0, -size % SPLASH_BLOCK if axis in axes else 0) for axis, size in enumerate(x.shape)])

    def one_row(row: tuple[Array, ...]) -> Array:
        *inputs, seen = row
        seen = padded(seen, 0, 1).at[len(seen) :, 0].set(True)  # a fully masked query would divide by 0
        kernel = splash.make_splash_mha_single_device(seen[None], block_sizes=sizes, interpret=interpret)
        # JAX 0.12 turns this flag into a traced array and then branches on it.
        kernel.fwd_mask_info = kernel.fwd_mask_info._replace(is_dynamic_mask=True)
        return kernel(*(padded(x, 0).swapaxes(0, 1) for x in inputs)).swapaxes(0, 1)[: len(inputs[0])]

    return _by_chunk(lambda *rows: jax.lax.map(one_row, rows), SPLASH_CHUNK, q, k, v, mask)


def _by_chunk(kernel: Callable[..., Array], size: int, q: Array, k: Array, v: Array, mask: Mask) -> Array:
    past, parts = k.shape[1] - q.shape[1], []
    for start in range(past, k.shape[1], size):
        end = min(start + size, k.shape[1])
        seen = visible(jnp.arange(start, end), jnp.arange(end), mask.ends[:, :end])
        parts.append(kernel(q[:, start - past : end - past], k[:, :end], v[:, :end], seen))
    return checkpoint_name(jnp.concatenate(parts, 1), COSTLY)
