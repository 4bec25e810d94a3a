"""Stored programs are used only on a single device, so these tests run processes that have one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.hosts import PATIENCE

ROOT = Path(__file__).parents[2]

TOY = """
from typing import NamedTuple
from sumrank_jax.model.programs import stored_jit

traces = []

class Pair(NamedTuple):
    x: object
    y: object

@stored_jit(static_argnames="power", donate_argnames="pair")
def toy(pair, power=1):
    traces.append(1)
    return Pair(pair.x**power + 100, pair.y)
"""

CALLS = """
import os, shutil, sys, typing, jax, jax.numpy as jnp, numpy as np
from sumrank_jax.core.files import cache_folder
from sumrank_jax.toy import Pair, toy, traces

def traced(x=np.float32(3), y=None, power=2, kind=Pair):
    traces.clear()
    jax.clear_caches()
    result = toy(kind(x, y), power)
    assert type(result) is Pair and np.all(result.x == np.asarray(x) ** power + 100)
    return bool(traces)

assert traced() and not traced()
[entry] = (cache_folder() / "traced").iterdir()
whole = entry.read_bytes()
for damaged in (b"", whole[:-1], whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]):
    entry.write_bytes(damaged)
    assert traced() and not traced()

for change in ({"power": 3}, {"x": 3.0}, {"x": np.int32(3)}, {"x": np.ones(2, "float32")}, {"y": {"a": 1}}):
    assert traced(**change) and not traced(**change), change
with jax.default_matmul_precision("highest"):
    assert traced()
os.environ["SUMRANK_ATTENTION"] = "gathered"
assert traced() and not traced()

own = typing.NamedTuple("Own", [("x", object), ("y", object)])
assert traced(kind=own) and traced(kind=own)
assert jax.grad(lambda x: toy(Pair(x, None), 2).x)(3.0) == 6
toy(Pair(donated := jnp.ones(4), None))
assert donated.is_deleted()
assert "scipy.linalg" not in sys.modules

shutil.rmtree(entry.parent)  # a folder that not even root can write to
entry.parent.touch()
assert traced() and traced()
"""

MODELS = """
from sumrank_jax.generation.base import Request
from sumrank_jax.generation.local import LocalSettings
from sumrank_jax.rank.cross_encoder import CrossEncoderSettings

engine = LocalSettings(name="tests/checkpoints/qwen2", dtype="float32").build()
encoder = CrossEncoderSettings(model="tests/checkpoints/cross-encoder", dtype="float32").build()
results = engine.generate([Request(range(5, 40), 4, 1.0)]), encoder.rank([("fox", ["A fox.", "A dog."])])
"""


def output(script, cache, folder=ROOT):
    environment = os.environ | {"SUMRANK_CACHE": str(cache), "JAX_NUM_CPU_DEVICES": "1"}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


def test_a_program_is_traced_again_whenever_it_could_differ_and_only_then(tmp_path):
    package = tmp_path / "sumrank_jax"
    shutil.copytree(ROOT / "sumrank_jax", package, ignore=shutil.ignore_patterns("adapters"))
    (package / "toy.py").write_text(TOY)
    output(CALLS, tmp_path / "first", tmp_path)

    script = "from sumrank_jax.toy import *; print(toy(Pair(1, None)).x, len(traces))"
    assert [output(script, tmp_path / "second", tmp_path) for _ in range(2)] == ["101 1", "101 0"]
    (package / "toy.py").write_text(TOY.replace("100", "2000"))
    assert output(script, tmp_path / "second", tmp_path) == "2001 1"


def test_models_give_the_same_from_stored_programs_and_a_second_process_adds_none(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(MODELS, plain := {})
    assert output(MODELS + "print(results)", tmp_path) == str(plain["results"])
    entries = {file: file.stat().st_mtime_ns for file in tmp_path.glob("traced/*")}
    assert {"prefill", "insert", "_run", "_forward"} <= {file.name.partition("-")[0] for file in entries}
    assert output(MODELS + "print(results)", tmp_path) == str(plain["results"])
    assert {file: file.stat().st_mtime_ns for file in tmp_path.glob("traced/*")} == entries
