import os
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

from sumrank_jax.cli import main
from sumrank_jax.core.errors import RecipeError
from sumrank_jax.serving.jetstream.hosted import Hosted

RECIPE = {
    "ranker": {"model": {"kind": "jetstream", "name": "ranker", "addresses": ["host:9100"], "context_length": 500}},
    "train": {"teachers": [{"name": "teacher", "adapter": "lora", "mesh": {"fsdp": 2}}]},
}


@pytest.fixture
def load(tmp_path):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    return lambda *sets: Hosted.load(tmp_path / "recipe.yaml", [f"serve.jetstream.{text}" for text in sets])


def test_a_clients_entry_is_hosted_where_it_will_call_over_all_devices(load):
    hosted = load("model.dtype=float32")
    assert (hosted.model.name, hosted.model.dtype, hosted.model.mesh.tensor) == ("ranker", "float32", -1)
    assert (hosted.port, hosted.context_length) == (9100, 500)


def test_any_entry_or_model_can_be_hosted(load):
    teacher = load("source=train.teachers.0").model
    assert (teacher.name, teacher.adapter, teacher.mesh.fsdp) == ("teacher", "lora", 2)
    other = load("source=train.teachers.0", "model.name=other").model
    assert (other.name, other.adapter) == ("other", None)
    with pytest.raises(RecipeError, match=r"no language model at train\.nothing"):
        load("source=train.nothing")


def test_a_taken_port_is_named_before_any_model_loads(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "api", "--port", str(taken.getsockname()[1])]) == 1
    assert "can't listen" in capsys.readouterr().err


def test_the_api_needs_a_key_beyond_loopback(capsys, monkeypatch):
    monkeypatch.delenv("SUMRANK_API_KEY", raising=False)
    assert main(["serve", "api", "--host", "0.0.0.0", "--port", "0"]) == 1
    assert "SUMRANK_API_KEY" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("launcher", "expected"),
    [
        ("gpu", ["CUDA_VISIBLE_DEVICES=2,3", "JAX_PLATFORMS=cuda"]),
        ("tpu", ["TPU_VISIBLE_CHIPS=2,3", "TPU_CHIPS_PER_PROCESS_BOUNDS=1,2,1", "JAX_PLATFORMS=tpu"]),
    ],
)
def test_launchers_keep_to_their_devices(tmp_path, launcher, expected):
    (reporter := tmp_path / "sumrank").write_text('#!/bin/sh\nprintf "%s\\n" "$@"; env')
    reporter.chmod(0o755)
    command = [Path(__file__).parents[3] / "serve" / f"{launcher}.sh", "jetstream", "--set", "a={b: c}"]
    environment = {"PATH": os.environ["PATH"], "SUMRANK": str(reporter), "GPUS": "2,3", "CHIPS": "2,3"}
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert lines[:4] == ["serve", *command[1:]] and set(expected) <= set(lines)
