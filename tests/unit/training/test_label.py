import json
import re

import pytest
from etils import epath

from sumrank_jax.core.errors import InputError, RecipeError
from sumrank_jax.data.collection import open_collection, open_documents
from sumrank_jax.data.evidence import read_evidence
from sumrank_jax.generation.local import LocalSettings
from sumrank_jax.model import hub
from sumrank_jax.rank.simple import BlockMatching
from sumrank_jax.training.run import Training, TrainSettings
from tests.scripted_models import ScriptedModel

FILES = {
    "bees.txt": "Bees make honey in summer.",
    "my notes/owls.md": "Owls hunt mice in summer.",
    "carp.html": "<p>Carp swim in ponds in summer.</p>",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "files" / name).write_text(text)
    queries = ["bees honey summer", "owls mice summer", "carp ponds summer", "zebras"]
    (tmp_path / "topics.tsv").write_text("".join(f"q{n}\t{query}\n" for n, query in enumerate(queries)))
    return tmp_path


def training(folder, *overrides, **label):
    label = {"documents": str(folder / "files"), "teacher": {"kind": "block-matching"}} | label
    overrides = (f"label={json.dumps(label)}", "data=[{collection: model-labelled}]", *overrides)
    return Training(TrainSettings.load("tiny", [f"train.{each}" for each in overrides]), epath.Path(folder / "run"))


def labels(folder):
    splits = [open_collection(folder / "run/label", split) for split in ("train", "dev")]
    assert not splits[0].queries.keys() & splits[1].queries.keys()
    return {split.queries[id]: list(grades) for split in splits for id, grades in split.qrels.items()}


def test_all_goes_from_files_and_queries_to_a_model_that_says_how_it_was_labelled(folder, monkeypatch):
    rest = ("dev.data=[{collection: model-labelled}]", "grpo=null", "sft.max_steps=1", "policy.mesh.fsdp=1")
    run = training(folder, *rest, topics=str(folder / "topics.tsv"))
    assert run.all() == ["label", "teach", "sft"]
    assert labels(folder) == {
        "bees honey summer": ["bees.txt"],
        "owls mice summer": ["my%20notes/owls.md"],
        "carp ponds summer": ["carp.html"],
    }
    assert hub.read_json(hub.locate(str(folder / "run")), "sumrank.json")["labels"] == "model-labelled"
    assert "dev_model_labelled_ndcg" in (folder / "run/sft/metrics.jsonl").read_text()
    monkeypatch.setattr(BlockMatching, "rank", None)
    run.run("label")


def test_a_written_query_stays_if_the_teacher_finds_its_document(folder, monkeypatch):
    replies = {
        "Bees": 'Sure!\n1. "What do bees make? Honey."',
        "Owls": "Question: owls hunt what?",
        "Carp": "Do owls hunt?",
    }
    writer = ScriptedModel(lambda prompt: replies[re.search("Passage: (\\w+)", prompt)[1]])
    monkeypatch.setattr(LocalSettings, "build", lambda settings: writer)
    training(folder, writer={"model": {"name": "scripted"}}).run("label")
    assert labels(folder) == {"What do bees make?": ["bees.txt"], "owls hunt what?": ["my%20notes/owls.md"]}
    assert sorted(read_evidence(folder / "run/label").values()) == [[(0, 25)], [(0, 26)]]


def test_queries_can_be_written_for_a_corpus_that_has_none(folder, monkeypatch):
    lines = [{"_id": animal, "text": f"{animal} sleep in winter."} for animal in ("Bees", "Owls")]
    (folder / "files/corpus.jsonl").write_text("\n".join(map(json.dumps, lines)))
    writer = ScriptedModel(lambda prompt: "When do {} rest?".format(re.search("Passage: (\\w+)", prompt)[1]))
    monkeypatch.setattr(LocalSettings, "build", lambda settings: writer)
    training(folder, writer={"model": {"name": "scripted"}}).run("label")
    assert labels(folder) == {"When do Bees rest?": ["Bees"], "When do Owls rest?": ["Owls"]}


def test_a_named_corpus_needs_no_test_split(monkeypatch, tmp_path):
    monkeypatch.setenv("IR_DATASETS_HOME", str(tmp_path))
    assert open_documents("msmarco").prebuilt_index == "msmarco-v1-doc"


def test_a_collections_own_judgments_are_not_used(folder):
    training(folder, documents="toy-rumours", split="train").run("label")
    truth = open_collection("toy-rumours", "train")
    found = labels(folder)
    agreed = [found[text] == list(truth.qrels[id]) for id, text in truth.queries.items()]
    assert 0 < sum(agreed) < len(agreed) / 2  # block matching can't tell a rumour


def test_what_cant_be_labelled_is_an_error(folder):
    with pytest.raises(RecipeError, match="give one of `topics`"):
        training(folder)
    with pytest.raises(InputError, match="none of 4 queries"):
        training(folder, topics=str(folder / "topics.tsv"), min_probability=1).run("label")
    (folder / "run/label").mkdir()
    (folder / "run/label/mine.txt").write_text("keep me")
    with pytest.raises(InputError, match="holds no model-labelled collection"):
        training(folder, topics=str(folder / "topics.tsv")).run("label")
