import json
import shutil

import numpy as np
import pytest

from sumrank_jax.core.errors import ModelError
from sumrank_jax.model.encoder_batches import batches
from sumrank_jax.rank.cross_encoder import CrossEncoderSettings
from sumrank_jax.rank.late_interaction import LateInteractionSettings
from tests.scripted_models import CHECKPOINTS


def build(name, **keywords):
    settings = LateInteractionSettings if name == "colbert" else CrossEncoderSettings
    return settings(model=str(CHECKPOINTS / name), dtype="float32", **keywords).build()


@pytest.mark.parametrize("name", ["cross-encoder", "colbert", "xlm-roberta", "modernbert"])
def test_scores_match_transformers_alone_and_in_a_batch(name):
    reference = json.loads((CHECKPOINTS / name / "reference.json").read_text())
    pairs, scorer = [tuple(pair) for pair in reference["pairs"]], build(name).scorer
    np.testing.assert_allclose(scorer.score(pairs), reference["scores"], atol=1e-4)
    np.testing.assert_allclose([scorer.score([pair])[0] for pair in pairs], reference["scores"], atol=1e-4)
    assert scorer.score([]) == []


def test_control_tokens_in_text_are_text():
    scorer = build("cross-encoder").scorer
    written, spelled = scorer.score([("the [SEP] cat", "[CLS] dog"), ("the [ sep ] cat", "[ cls ] dog")])
    assert written == pytest.approx(spelled, abs=1e-6)


def test_sentencepiece_gives_no_control_token_for_text():
    tokenizer = build("xlm-roberta").scorer.model.tokenizer
    assert {tokenizer.start, tokenizer.end}.isdisjoint(*tokenizer.encode(["<s> the</s></s>cat"]))


def test_batches_have_few_shapes_and_little_padding():
    lengths = np.random.default_rng(0).integers(3, 513, 2000).tolist()
    made = list(batches(lengths, 640, 512))
    assert sorted(index for members, _ in made for index in members) == list(range(2000))
    assert all(lengths[index] <= shape[1] for members, shape in made for index in members)
    assert len({shape for _, shape in made}) <= 12
    assert sum(rows * length for _, (rows, length) in made) < 1.12 * sum(lengths)


@pytest.mark.parametrize(
    ("query", "passages"),
    [
        ("长城有多长", ["the cat sat on the mat " * 9, "今天天气很好", "长城全长两万多公里"]),
        ("Wo schläft der Hund?", ["Die Katze sitzt.", "Heute regnet es.", "Der Hund schläft im Garten."]),
    ],
)
def test_text_that_the_model_cannot_read_is_ordered_by_block_matching(query, passages):
    [order] = build("cross-encoder", blocks=4).rank([(query, passages)])
    assert order.readings[2].unreadable and order.indices[0] == 2


def test_other_models_are_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match="'qwen2' is not supported"):
        CrossEncoderSettings(model=str(CHECKPOINTS / "qwen2")).build()
    with pytest.raises(ModelError, match="no cross-encoder"):
        CrossEncoderSettings(model=str(CHECKPOINTS / "colbert")).build()
    folder = shutil.copytree(CHECKPOINTS / "cross-encoder", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(ModelError, match="has no use for"):
        CrossEncoderSettings(model=str(folder)).build()


@pytest.mark.parametrize("name", ["cross-encoder", "modernbert"])
def test_an_accelerator_does_not_round_the_score_to_bfloat16(name, monkeypatch):
    monkeypatch.setattr("sumrank_jax.model.decoder.on_cpu", lambda: False)
    network = CrossEncoderSettings(model=str(CHECKPOINTS / name), dtype="bfloat16").build().scorer.model.network
    states = np.random.default_rng(0).standard_normal((16, 2, network.encoder.words.shape[1]), np.float32)
    logits = network.head(states, np.ones((16, 2), bool))
    products = logits - network.head.classifier.bias[...]
    assert np.abs(products / products.astype("bfloat16") - 1).max() > 1e-4
