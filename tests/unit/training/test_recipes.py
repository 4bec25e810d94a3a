import os
import re
from pathlib import Path

import pytest

from sumrank_jax.core.files import absolute
from sumrank_jax.core.recipes import load_recipe
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.training.memory import memory_report
from sumrank_jax.training.run import TrainSettings


@pytest.mark.parametrize("size", [3, 7])
def test_the_papers_recipes_have_its_settings_and_nothing_beyond(size):
    train = load_recipe(TrainSettings, f"paper-{size}b", section="train")
    teach, sft, lists, grpo = train.teach, train.sft, train.lists, train.grpo
    assert train.policy.name == f"Qwen/Qwen2.5-{size}B-Instruct" and train.policy.lora is None
    assert train.policy.prompt == load_recipe(PipelineSettings, f"paper-{size}b").summarizer.prompt
    assert teach.teacher.model.name == grpo.ranker.model.name == "Qwen/Qwen2.5-72B-Instruct"
    assert (teach.pairs, sft.epochs, sft.learning_rate) == (40_000, 5, 5e-6)
    assert (lists.queries, lists.size, lists.injected, lists.background) == (2500, 10, 1, None)
    assert (grpo.epochs, grpo.learning_rate, grpo.beta, grpo.rollouts, grpo.reward.penalty) == (5, 1e-6, 0.001, 8, 0.25)
    assert (train.policy.prompt.reading, grpo.ranker.mode, grpo.average) == ("head", "free", "sequence")
    assert grpo.reward.model_dump(exclude={"penalty", "kind", "weight", "name"}, exclude_defaults=False) == {
        "refused_positive_is_last": False, "only_bare_refusals": False, "support_weight": 0,
    }  # fmt: skip
    assert (grpo.epsilon, grpo.ratio, grpo.scale_rewards, grpo.dynamic_sampling) == (0.2, "token", True, 0)
    assert train.policy.mode == "write"
    assert grpo.loss is sft.loss is train.label is None and (grpo.reward.kind, grpo.reward.weight) == ("rank", 1)
    assert not (teach.refuse_negatives or teach.drop_refused_positives or grpo.refresh_background)
    assert train.false_negative_filter is None and not any(source.evidence or source.alike for source in train.data)


@pytest.mark.parametrize(
    ("size", "devices", "tensor", "gib"),
    [(3, 2, 1, 59), (7, 4, 1, 59), (3, 16, 2, 14), (7, 64, 4, 14), (3, 4, 2, 28), (7, 16, 4, 28)],
)
def test_the_papers_recipes_fit_its_a800s_and_tpus_v5e_and_v6e(size, devices, tensor, gib):
    names = {"policy": size, "teach.teacher.model": 72, "grpo.ranker.model": 72}
    overrides = [f"train.{key}.name=random:qwen2.5-{shape}b" for key, shape in names.items()]
    overrides.append(f"train.policy.mesh.tensor={tensor}")
    report = memory_report(load_recipe(TrainSettings, f"paper-{size}b", overrides, "train"), devices)
    totals = [float(total) for total in re.findall(r": ([\d.]+) \(weights", report)]
    assert len(totals) == 3 and max(totals) < gib
    assert "135.4 with tensor=1" in report  # Qwen2.5-72B's 72.7 billion weights, in two bytes each


def test_the_small_recipe_loads():
    assert load_recipe(TrainSettings, "train-small", section="train").ranker.prompt.identifiers == "letters"


@pytest.mark.parametrize("recipe", ["tiny", "train-reader", "train-small", "paper-3b"])
def test_a_recipe_asks_only_for_splits_that_its_collections_have(recipe):
    manual = (Path(__file__).parents[3] / "docs/data.md").read_text(encoding="utf-8")
    splits = dict(re.findall(r"^\| `([\w-]+)` \|.*\| ((?:`\w+`,? )+)\|$", manual, re.MULTILINE))
    train = load_recipe(TrainSettings, recipe, section="train")
    for default, sources in (("train", train.data), ("dev", train.dev.data if train.dev else ())):
        for source in sources:
            assert f"`{source.split or default}`" in splits[source.collection], source.collection


def test_one_setting_of_the_readers_loop_leaves_its_other_defaults():
    loop = TrainSettings.load("reader", ["train.reader.sft.epochs=2"]).reader.sft
    assert (loop.epochs, loop.batch_size, loop.learning_rate, loop.schedule) == (2, 8, 5e-4, "cosine")


@pytest.mark.parametrize(
    ("mesh", "shape"), [("{tensor: 2}", (1, 4, 2)), ("{data: -1}", (8, 1, 1)), ("{fsdp: 2}", (1, 2, 1))]
)
def test_setting_one_axis_leaves_no_device_idle_unless_asked(mesh, shape):
    assert load_recipe(TrainSettings, "tiny", [f"train.policy.mesh={mesh}"], "train").policy.mesh.shape(8) == shape


def test_a_buckets_address_stays_one():
    assert str(absolute("gs://bucket/run")) == "gs://bucket/run" and str(absolute("run")) == os.path.abspath("run")
