"""The temporary memory that each pass through a decoder needs on one device, in bytes, from shapes alone.

Each term is an array that the pass has to hold at its peak. `make check-cuda` fails if XLA needs more than `MARGIN`
times their sum.
"""

from dataclasses import dataclass

from jax.sharding import AbstractMesh, Mesh

from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.forward import LOGITS_AT_ONCE
from sumrank_jax.model.mask import BLOCK
from sumrank_jax.model.paged_attention import PAGE
from sumrank_jax.model.sharding import shards

MARGIN = 1.2


@dataclass(frozen=True)
class Footprint:
    """In the methods, `tokens` is per device, in rows of `length` that each also attend to `earlier` keys."""

    config: DecoderConfig
    mesh: Mesh | AbstractMesh
    operand: int  # bytes per element of a matrix product's operands. With 2, attention runs on a flash kernel

    def prefill(self, tokens: int, length: int, earlier: int = 0) -> int:
        width = self.config.width
        mlp = self.operand * (width + 3 * self._share(self.config.mlp_width))  # its input, gate, up and their product
        shared = self._attention(tokens, length, earlier) + self._widened(self.layer_parameters)
        return tokens * (2 * 4 * width + mlp) + shared

    def backward(self, tokens: int, length: int, gradients: int, frozen: bool, remat: bool, earlier: int = 0) -> int:
        """`gradients` is the size in bytes of this pass's gradients, before they are added to the accumulated ones."""
        config = self.config
        # A layer's projections: q, k, v, attention's output, o, gate, up and the MLP's product.
        heads = self._share(2 * (config.heads + config.kv_heads) * config.head_size)
        activations = self.operand * (2 * config.width + heads + 3 * self._share(config.mlp_width))
        saved = config.layers * tokens * (4 * config.width + (0 if remat else activations))
        # On top of that, the peak is either in one layer (activations and their gradients) or at the output head.
        weights = self.layer_parameters * (self.operand + 4 * (not frozen))
        layer = tokens * (2 * 4 * config.width + 2 * activations) + weights + gradients
        head = self.head_parameters * (self.operand + 2 * 4 * (not frozen)) + self.logits(LOGITS_AT_ONCE)
        return saved + max(layer + self._attention(tokens, length, earlier), head)

    def decode(self, sequences: int, samples: int, pages: int, gathered: bool) -> int:
        """A decoding step that reads `pages` pages, each of which is scored against `samples` queries."""
        config = self.config
        scores = self._kv_share(config.heads) * samples * PAGE * (4 + self.operand)
        copied = gathered * self.cache(PAGE, self.operand) // config.layers
        layer, head = self._widened(self.layer_parameters), self._widened(self.head_parameters)
        return max(pages * (scores + copied) + layer, self.logits(sequences) + head)

    def logits(self, tokens: int) -> int:
        """The logits, and their gradient or the sampler's noise."""
        return 2 * 4 * tokens * self._share(self.config.vocab_size)

    def cache(self, tokens: int, number: int = 2) -> int:
        """Keys and values."""
        return 2 * self.config.layers * self._kv_share(self.config.kv_heads) * self.config.head_size * number * tokens

    @property
    def layer_parameters(self) -> int:
        """The parameters of one layer's matrices on a device, after the all-gather over `fsdp`."""
        config = self.config
        heads = 2 * (config.heads + config.kv_heads) * config.head_size
        return config.width * (self._share(heads) + 3 * self._share(config.mlp_width))

    @property
    def head_parameters(self) -> int:
        return self.config.width * self._share(self.config.vocab_size)

    def _widened(self, parameters: int) -> int:
        """The temporary float32 copy of weights that are multiplied in float32."""
        return 4 * parameters if self.operand == 4 else 0

    def _attention(self, tokens: int, length: int, earlier: int) -> int:
        """The kernels' dense mask, or one block's scores and weights."""
        if self.operand == 2:
            return 2 * tokens * (earlier + length // 2)
        return 2 * 4 * self._kv_share(self.config.heads) * BLOCK * (earlier + length)

    def _share(self, size: int) -> int:
        return size // shards("mlp", self.mesh)

    def _kv_share(self, heads: int) -> int:
        return heads if self.config.kv_heads % shards("heads", self.mesh) else self._share(heads)
