import itertools
import json
import os
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from etils import epath
from safetensors.numpy import load_file

from sumrank_jax import SumRank
from sumrank_jax.cli import main
from sumrank_jax.core.errors import BackendError, InputError, ModelError, RecipeError, TrainingError
from sumrank_jax.data.collection import open_collection
from sumrank_jax.data.formats.lines import write_jsonl
from sumrank_jax.data.stored import read_records
from sumrank_jax.generation.local import LocalSettings
from sumrank_jax.model.weights import named_tensors
from sumrank_jax.rank.listwise import ListwiseSettings
from sumrank_jax.summarize.refusal import REFUSAL
from sumrank_jax.training.checkpoints import Checkpoints
from sumrank_jax.training.dev import Dev
from sumrank_jax.training.lists import RankedList
from sumrank_jax.training.run import Training, TrainSettings
from sumrank_jax.training.trainer import Trainer
from tests.hosts import PATIENCE, run_together
from tests.plain import CHECKPOINTS, plain_logits
from tests.servers import JetStream

RECIPE = str(Path(__file__).with_name("short.yaml"))
ONE_DEVICE = "policy.mesh.fsdp=1"
EVERY_STEP = "grpo.save_minutes=1e-9"


def training(folder, *overrides):
    settings = TrainSettings.load(RECIPE, [f"train.{each}" for each in (ONE_DEVICE, *overrides)])
    return Training(settings, epath.Path(folder))


def command_line(stage, folder, *overrides):
    arguments = ["train", *stage.split(), "--config", RECIPE, "--output", str(folder)]
    return arguments + [f"--set=train.{each}" for each in (ONE_DEVICE, *overrides)]


def command(stage, folder, *overrides):
    arguments = command_line(stage, folder, *overrides)
    return subprocess.Popen([sys.executable, "-m", "sumrank_jax.cli", *arguments], stderr=subprocess.PIPE, text=True)


def finish(process):
    errors = process.communicate(timeout=PATIENCE)[1]
    assert "Traceback" not in errors or process.returncode < 0, errors
    return process.returncode, errors


def metrics(stage):
    lines = map(json.loads, (stage / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in line.items() if name != "tokens_per_second"} for line in lines]


def tensors(name):
    decoder, adapter = LocalSettings(name=str(name), dtype="float32").build().model.weights
    return dict(named_tensors(adapter or decoder))


def assert_same(a, b, tolerance=0.0):
    a, b = tensors(a), tensors(b)
    assert a.keys() == b.keys()
    for key in a:
        np.testing.assert_allclose(a[key], b[key], rtol=0, atol=tolerance, err_msg=key)


def wait_for(path, process=None):
    while not path.exists():
        assert process is None or process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    assert main(["train", "all", "--config", RECIPE, "--output", str(folder), "--set", f"train.{ONE_DEVICE}"]) == 0
    return folder


@pytest.fixture
def before_grpo(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("grpo"))


def test_all_stages_run_and_are_watched(trained):
    losses = [line["loss"] for line in metrics(trained / "sft")[1:]]
    assert losses[-1] < losses[0] / 2
    assert metrics(trained / "grpo")[-1].keys() >= {
        "reward", "ndcg", "kl", "clip_fraction", "refused_positives", "refused_negatives", "summary_tokens",
        "groups_without_variance", "lists_without_competition", "dev_ndcg", "entropy", "reward_rank",
    }  # fmt: skip
    assert (trained / "grpo/samples.jsonl").stat().st_size and any((trained / "grpo/tensorboard").iterdir())
    for listed in read_records(trained / "lists", RankedList):
        assert len(listed.background) == 4 and set(listed.grades) == {0, 1}


def test_what_is_finished_is_skipped_and_a_changed_recipe_is_refused(trained):
    before = {path: path.stat().st_mtime_ns for path in trained.rglob("*")}
    training(trained, "grpo.remat=true", "sft.save_minutes=1").all()
    with pytest.raises(TrainingError, match=r"another recipe \(beta: 0.001 -> 0.5\)"):
        training(trained, "grpo.beta=0.5").all()
    with pytest.raises(TrainingError, match=r"another recipe \(dev\)"):
        training(trained, "dev=null").run("grpo")
    assert {path: path.stat().st_mtime_ns for path in trained.rglob("*")} == before


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_run_resumes_bit_for_bit_across_an_epochs_end(trained, before_grpo, how):
    process = command("grpo", before_grpo, EVERY_STEP)
    wait_for(before_grpo / "grpo" / ("checkpoints/1" if how == signal.SIGKILL else "tensorboard"), process)
    process.send_signal(how)
    status, errors = finish(process)
    assert status == -9 if how == signal.SIGKILL else "Step 1 is saved: the same command resumes" in errors
    assert not (before_grpo / "grpo/checkpoints/4").exists()
    training(before_grpo).run("grpo")
    assert_same(before_grpo, trained)
    assert metrics(before_grpo / "grpo") == metrics(trained / "grpo")


def test_a_last_dev_score_that_fails_is_taken_on_resuming(trained, before_grpo, monkeypatch):
    scored, report = [], Dev._report

    def down(*arguments):
        if scored:
            raise BackendError("the ranker is down")
        scored.append(0)
        return report(*arguments)

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="Step 3 is saved"):
        patch.setattr(Dev, "_report", down)
        training(before_grpo).run("grpo")
    training(before_grpo).run("grpo")
    assert metrics(before_grpo / "grpo") == metrics(trained / "grpo")


def test_a_checkpoint_resumes_on_another_mesh(tmp_path):
    # In float32: a key's bias has almost no gradient, so Adam turns bfloat16's rounding into a whole step.
    short = ("dev=null", "sft.epochs=1", "sft.save_minutes=1e-9", "policy.dtype=float32")
    (first := training(tmp_path / "a", *short)).run("teach")
    first.run("sft")
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("4"))
    training(tmp_path / "b", *short, "policy.mesh={data: 2, fsdp: 2, tensor: 2}").run("sft")
    assert metrics(tmp_path / "b/sft")[-1] == pytest.approx(metrics(tmp_path / "a/sft")[-1], rel=1e-2)
    assert_same(tmp_path / "a", tmp_path / "b", tolerance=2e-3)


def test_a_failed_write_or_a_diverged_loss_stops_and_the_last_checkpoint_stays(trained, tmp_path, monkeypatch):
    folder = shutil.copytree(trained, tmp_path / "run")
    shutil.rmtree(folder / "grpo")
    with pytest.raises(TrainingError, match=r"the loss is nan.*step 0 is saved"):
        training(folder, "grpo.learning_rate=1e30").run("grpo")
    shutil.rmtree(folder / "grpo")

    training(folder, EVERY_STEP).run("grpo")
    shutil.rmtree(folder / "grpo/checkpoints/4")
    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="checkpoints stay: the disk is full"):
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        training(folder).run("grpo")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    save = Checkpoints.save

    def save_into_small_files(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))
        try:
            save(*arguments)
            arguments[0].close()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match=r"checkpoints stay: .*Error writing"):
        patch.setattr(Checkpoints, "save", save_into_small_files)
        training(folder).run("grpo")
    training(folder).run("grpo")
    assert_same(folder, trained)


def test_two_processes_stop_together_on_a_reward_failure_and_resume(tmp_path):
    overrides = ("dev=null", "grpo.patience={retries: 1, pause: 0}", "policy.dtype=float32")
    arguments = command_line("all --distributed", tmp_path / "two", "policy.mesh.fsdp=2", *overrides)
    for host in run_together(arguments, program=[Path(__file__).with_name("faulty_host.py")]):
        assert host.returncode == 1 and "the ranker of process 1 is down. Step 1 is saved" in host.stderr, host.stderr
        assert "Traceback" not in host.stderr
    for host in run_together(arguments):
        assert host.returncode == 0 and "Traceback" not in host.stderr, host.stderr
    training(tmp_path / "one", *overrides).all()
    two, one = metrics(tmp_path / "two/grpo"), metrics(tmp_path / "one/grpo")
    assert [line["step"] for line in two] == [1, 2, 3, 4]
    assert all(line["summary_tokens"] % 1 for line in two[:1])  # the rollouts' lengths differ
    assert [line["reward"] for line in two] == pytest.approx([line["reward"] for line in one], abs=0.02)


def test_grpo_raises_the_reward(tmp_path):
    """SFT teaches refusing at the toss of a coin. No summary moves a rank here, so refusing every time pays best."""
    toy = open_collection("toy", "train")
    lessons = [
        {"query": query, "document": document.text, "summary": summary}
        for query, document in zip(toy.queries.values(), itertools.cycle(toy.corpus))
        for summary in ("x", "no relevant info")
    ]
    write_jsonl(tmp_path / "own.jsonl", lessons)
    lists = "lists.background={kind: firstp, tokens: 1, tokenizer: 'random:tiny'}"
    grpo = "grpo={epochs: 6, ranker: {kind: input-order}, reward: {penalty: 1, refused_positive_is_last: false}}"
    training(tmp_path, f"teach.examples={tmp_path / 'own.jsonl'}", "sft.epochs=12", "dev=null", lists, grpo).all()
    early, late = ([line["reward"] for line in part] for part in itertools.batched(metrics(tmp_path / "grpo"), 6))
    assert statistics.fmean(late) > statistics.fmean(early[:2]) + 0.15


def test_grpo_takes_its_reward_from_jetstream_and_survives_a_restart(tmp_path):
    ranker = (
        "ranker={model: {name: 'random:tiny', mesh: {fsdp: 1}}, "
        "prompt: {template: '{query}{passages}', passage_tokens: 8}, "
        "summarizer: {kind: whole}, max_size: 4, min_size: 4, sft: {epochs: 12, batch_size: 8, learning_rate: 0.01}}"
    )
    training(tmp_path, ranker, "dev=null").run("ranker")
    with JetStream(tmp_path / "ranker") as server:
        model = f"{{kind: jetstream, name: {server.name}, addresses: ['{server.address}'], retries: 0}}"
        reward = f"grpo.ranker={{kind: listwise, model: {model}}}"
        patience = "grpo.patience={retries: 9, pause: 0.5, max_repaired: 1}"
        process = command("all", tmp_path, "sft=null", "dev=null", EVERY_STEP, reward, patience)
        wait_for(tmp_path / "grpo/checkpoints/1", process)
        server.kill()
        assert not (tmp_path / "grpo/checkpoints/4").exists()
        server.start()
        assert finish(process)[0] == 0
    assert len({line["ndcg"] for line in metrics(tmp_path / "grpo")}) > 1


def test_lora_with_a_firstp_background_that_is_refreshed_exports_both_ways(tmp_path):
    background = "lists.background={kind: firstp, tokens: 5, tokenizer: 'random:tiny'}"
    ablation = ("policy.lora={rank: 2}", "sft.epochs=1", "grpo={refresh_background: true, targets: random}", "dev=null")
    training(tmp_path / "run", background, *ablation).all()
    first, later = (read_records(tmp_path / "run" / name, RankedList)[0] for name in ("lists", "grpo/lists-1"))
    assert first.background == tuple(text[:5] for text in first.documents) != later.background
    assert main(["export", str(tmp_path / "run"), str(tmp_path / "adapter"), "--adapter"]) == 0
    assert main(["export", str(tmp_path / "run"), str(tmp_path / "merged")]) == 0
    assert_same(tmp_path / "run", tmp_path / "adapter")
    summaries = set()
    for name in ("run", "run/grpo/checkpoints/4", "adapter", "merged"):
        pipeline = SumRank.load(RECIPE, [f"summarizer.model={{name: {tmp_path / name}, dtype: float32}}"])
        assert pipeline.summarizer.prompt.settings.template == "{query}\n{document}"
        summaries.add(pipeline.rank("Ada keeps what?", ["Ada keeps bees."])[0].summary)
    assert len(summaries) == 1


def test_an_export_has_the_checkpoints_tensors_and_overwrites_nothing(trained, tmp_path, capsys):
    assert main(["export", str(trained), str(tmp_path / "out")]) == 0
    stored, expected = load_file(tmp_path / "out/model-00001.safetensors"), tensors(trained)
    assert stored.keys() == expected.keys() and all(np.array_equal(stored[key], expected[key]) for key in stored)
    assert main(["export", str(trained), str(tmp_path / "out")]) == 1
    assert "isn't an empty folder" in capsys.readouterr().err


@pytest.mark.skipif("TORCH_PYTHON" not in os.environ, reason="set TORCH_PYTHON to a Python with transformers and peft")
@pytest.mark.parametrize(("lora", "options"), [("null", []), ("{rank: 2}", []), ("{rank: 2}", ["--adapter"])])
def test_transformers_loads_an_export_with_the_same_logits(tmp_path, lora, options):
    run = training(tmp_path, f"policy.name={CHECKPOINTS / 'qwen2'}", f"policy.lora={lora}", "sft.epochs=1", "dev=null")
    run.run("teach")
    run.run("sft")
    assert main(["export", str(tmp_path), str(tmp_path / "out"), *options]) == 0
    weights, tokens = LocalSettings(name=str(tmp_path), dtype="float32").build().model.weights, list(range(50))
    np.savez(tmp_path / "ours.npz", tokens=tokens, logits=plain_logits(weights, tokens)[:, :259])
    check = [CHECKPOINTS / "check_export.py", tmp_path / "out", tmp_path / "ours.npz"]
    assert subprocess.run([os.environ["TORCH_PYTHON"], *check]).returncode == 0


def test_a_later_format_is_refused(trained, tmp_path):
    file = shutil.copytree(trained / "grpo/checkpoints/4", tmp_path / "4") / "progress/metadata"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(ModelError, match="has format 99"):
        tensors(tmp_path / "4")


def test_paired_sft_takes_whole_queries_and_can_start_from_the_ranker(tmp_path, monkeypatch):
    said = {"a": ["Yes.", REFUSAL], "b": [REFUSAL, "So.", REFUSAL], "c": ["Yes."], "d": [REFUSAL]}
    lessons = [{"query": q, "document": f"{q}{n}", "summary": s} for q in said for n, s in enumerate(said[q])]
    write_jsonl(tmp_path / "own.jsonl", lessons)
    run = training(
        tmp_path,
        "dev=null",
        f"teach.examples={tmp_path / 'own.jsonl'}",
        "sft={from_ranker: true, paired: true, first_token_weight: 3, epochs: 1, batch_size: 1, learning_rate: 1.0e-7}",
        "ranker={model: {name: 'random:tiny', mesh: {fsdp: 1}}, summarizer: {kind: whole}, queries: 2, max_size: 2}",
        "ranker.sft.learning_rate=0.01",
    )
    run.run("teach")
    with pytest.raises(InputError, match="run `sumrank train ranker` first"):
        run.run("sft")
    run.run("ranker")
    changed = run.settings.ranker.model_copy(update={"discount": 0})
    with pytest.raises(InputError, match=r"ranker was made with other settings \(ranker\)"):
        Training(run.settings.model_copy(update={"ranker": changed}), run.output).run("sft")
    weights, update = [], Trainer.update
    monkeypatch.setattr(Trainer, "update", lambda *a, weight: weights.append(weight) or update(*a, weight=weight))
    run.run("sft")
    assert sorted(map(len, weights)) == [2, 3]
    assert all(each[0] == pytest.approx(3 * each[1]) for batch in weights for [each] in batch)
    assert_same(tmp_path / "sft", tmp_path / "ranker", tolerance=1e-5)
    with pytest.raises(AssertionError):
        assert_same(tmp_path / "sft", "random:tiny", tolerance=1e-5)
    whole, own = (ListwiseSettings(model={"name": str(name)}).build() for name in (tmp_path, tmp_path / "ranker"))
    assert whole.fingerprint == own.fingerprint
    with pytest.raises(RecipeError, match="from_ranker needs"):
        training(tmp_path, "sft.from_ranker=true")
    ranker = "ranker={model: {name: 'random:tiny'}, summarizer: {kind: whole}}"
    with pytest.raises(RecipeError, match="from_ranker needs"):
        training(tmp_path, "sft.from_ranker=true", ranker, "policy.adapter=mine")
