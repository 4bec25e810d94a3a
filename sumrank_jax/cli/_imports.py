"""Import JAX and Flax without the garbage collector's passes over them."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Their objects last as long as the process, so the collector skips them during the imports and ever after."""
    if "jax" in sys.modules or not gc.isenabled():  # a program of the user's own is calling `main`
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
