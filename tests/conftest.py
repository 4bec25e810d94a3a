import os

# Before JAX loads: no search for accelerators, and devices to shard over.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
