"""What a released version stored must open whole in this one."""

import json
import shutil

import pytest

from sumrank_jax.data import stored
from sumrank_jax.model import checkpoint
from tests.formats.make import DATASETS, HERE, MODELS, model, records, train

VERSIONS = range(1, max(stored.FORMAT_VERSION, checkpoint.FORMAT_VERSION) + 1)


@pytest.fixture(params=VERSIONS)
def folder(request, tmp_path):
    shutil.unpack_archive(HERE / f"version-{request.param}.tar.xz", tmp_path, filter="data")
    return tmp_path


def expected(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_has_its_records(folder, name):
    assert records(folder, name) == expected(folder, name) != []


@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_its_weights_and_prompt(folder, name):
    found, stored = model(folder, name), expected(folder, name)
    assert found["prompt"] == stored["prompt"]
    assert found["sums"] == pytest.approx(stored["sums"], abs=1e-3)


def test_a_finished_run_is_left_as_it_is(folder):
    def files():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = files()
    train("all", folder)
    assert files() == before


def test_an_interrupted_run_resumes_with_its_optimizer_state(folder):
    shutil.rmtree(folder / "run/sft/checkpoints/2")
    train("sft", folder)
    assert model(folder, "run/sft")["sums"] == pytest.approx(expected(folder, "run/sft")["sums"], abs=1e-2)
