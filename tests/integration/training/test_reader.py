"""From documents and queries without judgments to a reader that any recipe can name."""

import json
import shutil

import numpy as np
import pytest
from etils import epath

from sumrank_jax import SumRank
from sumrank_jax.cli import main
from sumrank_jax.model.reader import load_parts
from sumrank_jax.model.weights import named_tensors
from sumrank_jax.training.plan import plan
from sumrank_jax.training.run import Training, TrainSettings
from tests.plain import CHECKPOINTS

OVERRIDES = [
    "train.label={documents: toy, split: train, writer: null, teacher: {kind: block-matching}, depth: 3, queries: 9}",
    f"train.reader={{model: {CHECKPOINTS / 'cross-encoder'}, rank: 2, vary: false, other_blocks: 0, negatives: 1}}",
    "train.reader.teacher={ranker: {kind: block-matching}, words: 1}",
    "train.reader.sft={max_steps: 6, batch_size: 8, learning_rate: 0.01}",
    "train.dev.data=[{collection: model-labelled, depth: 2, queries: 2}]",
    "ranker.min_known_words=0",
]


def tensors(name):
    return dict(named_tensors(load_parts(str(name), "float32")[1]))


def test_a_reader_trains_resumes_exports_and_loads(tmp_path):
    run, exported = tmp_path / "run", tmp_path / "exported"
    assert main(["train", "all", "--config=unjudged", f"--output={run}", *(f"--set={each}" for each in OVERRIDES)]) == 0
    start, first, *_, last = map(json.loads, (run / "reader/metrics.jsonl").read_text().splitlines())
    assert last["loss"] < first["loss"] and start["dev_model_labelled_verbatim"] == 1
    whole = tensors(run / "reader/checkpoints/6")
    shutil.rmtree(run / "reader/checkpoints/6")
    Training(TrainSettings.load("unjudged", OVERRIDES), epath.Path(run)).run("reader")
    np.testing.assert_equal(tensors(run / "reader/checkpoints/6"), whole)
    assert main(["export", str(run), str(exported)]) == 0
    assert json.loads((exported / "sumrank.json").read_text())["labels"] == "model-labelled"
    shutil.copytree(run / "reader", run / "sft")  # a later stage, which the reader's name must not lead to
    (run / "sft/checkpoints/6/progress/metadata").write_text("")
    pipelines = (SumRank.load("unjudged", [*OVERRIDES, f"ranker.model={name}"]) for name in (run, exported))
    [stored], [copied] = (each.rank("Ada keeps what?", ["Ada keeps bees. Ada plays polo."]) for each in pipelines)
    assert stored.quotes == copied.quotes != () and stored.score == pytest.approx(copied.score)


def test_later_stages_wait_for_the_reader_where_they_name_one():
    stages = plan(
        TrainSettings.load(
            "tiny", ["train.reader={}", "train.lists.background={kind: key-sentences, ranker: {kind: reader}}"]
        )
    )
    assert list(stages) == ["marked", "reader", "teach", "sft", "lists", "grpo"]
    assert [name for name, stage in stages.items() if "reader" in stage.reads] == ["lists"]
