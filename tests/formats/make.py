"""Record what users store in the current format: `python -m tests.formats.make VERSION`.

Run it once for each format version. An archive that has been released never changes.
"""

import dataclasses
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from sumrank_jax.cli import main
from sumrank_jax.data.candidates import Candidates
from sumrank_jax.data.stored import read_records
from sumrank_jax.generation.local import LocalSettings
from sumrank_jax.model.weights import named_tensors
from sumrank_jax.training.lists import RankedList
from sumrank_jax.training.ranker import Ordered
from sumrank_jax.training.teach import Lesson

HERE = Path(__file__).parent
DATASETS = {"run/teach": Lesson, "run/lists": RankedList, "run/orders": Ordered, "candidates": Candidates}
MODELS = ["run/ranker", "run/sft", "run", "adapter"]


def train(stage, folder):
    assert not main(["train", stage, "--config", str(HERE / "recipe.yaml"), "--output", str(folder / "run")])


def records(folder, name):
    return json.loads(json.dumps([dataclasses.asdict(each) for each in read_records(folder / name, DATASETS[name])]))


def model(folder, name):
    """Its prompt, and a sum of each tensor in which every element's place counts."""
    loaded = LocalSettings(name=str(folder / name), dtype="float32").build().model
    tensors = [pair for module in loaded.weights if module for pair in named_tensors(module)]
    sums = {key: sum(x * (1 + i % 7) for i, x in enumerate(value.ravel().tolist())) for key, value in tensors}
    return {"prompt": loaded.metadata["prompt"], "sums": sums}


def make(folder, archive):
    train("all", folder)
    assert not main(["prepare", "--data", "toy", "--depth", "2", "--output", str(folder / "candidates")])
    assert not main(["export", str(folder / "run"), str(folder / "adapter"), "--adapter"])
    for board in folder.glob("run/*/tensorboard"):
        shutil.rmtree(board)
    found = {name: records(folder, name) for name in DATASETS} | {name: model(folder, name) for name in MODELS}
    (folder / "expected.json").write_text(json.dumps(found))
    with tarfile.open(archive, "x:xz") as tar:
        tar.add(folder, ".")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Path(temporary), HERE / f"version-{sys.argv[1]}.tar.xz")
