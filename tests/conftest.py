import gc
import os
import signal
from pathlib import Path

import pytest

# A shell's background job ignores Ctrl-C, and so would the commands whose answer to it is tested.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Before JAX loads: no search for accelerators, and devices to shard over.
os.environ["JAX_PLATFORMS"] = os.environ.get("SUMRANK_TEST_PLATFORM", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
os.environ.setdefault("SUMRANK_CACHE", str(Path(__file__).parents[1] / ".cache"))
# Tiny models take far longer to compile than to run.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports many libraries, whose objects the garbage collector would scan again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # JAX's tracing makes many objects that are soon freed anyway
        gc.enable()


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the workers finish together."""
    items.sort(key=lambda item: "tests/integration/training" not in item.nodeid)
