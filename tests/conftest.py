import os
from pathlib import Path

# Before JAX loads: no search for accelerators, and devices to shard over.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
os.environ.setdefault("SUMRANK_CACHE", str(Path(__file__).parents[1] / ".cache"))
# Tiny models take far longer to compile than to run.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
