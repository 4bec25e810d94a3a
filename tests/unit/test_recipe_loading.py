import pytest

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.recipes import load_recipe, read_recipe
from sumrank_jax.pipeline import PipelineSettings


def test_a_recipe_extends_another_and_a_new_kind_starts_afresh(tmp_path):
    (tmp_path / "a.yaml").write_bytes(b"\xef\xbb\xbfextends: cross-encoder\r\nranker: {blocks: 9}\r\n")
    (tmp_path / "b.yaml").write_text("extends: a.yaml\nsummarizer: {kind: whole}")
    values = read_recipe(tmp_path / "b.yaml", ["ranker.softness=0"])
    assert values["summarizer"] == {"kind": "whole"}
    assert values["ranker"] == read_recipe("cross-encoder")["ranker"] | {"blocks": 9, "softness": 0}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ranker.blokcs=2", "ranker.blokcs: unknown setting"),
        ("ranker.blocks=many", "ranker.blocks: Input should be a valid integer"),
        ("summarizer={kind: llm, model: {nmae: x}}", "summarizer.model.nmae: unknown setting"),
        ("ranker.blocks", "expected key=value"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(RecipeError, match=message):
        load_recipe(PipelineSettings, "cross-encoder", [override])


@pytest.mark.parametrize(
    ("text", "message"), [("a: 1\n b: 2", "r.yaml:2: "), ("extends: r.yaml", "extends itself"), ("- a", "a mapping")]
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(RecipeError, match=message):
        read_recipe(tmp_path / "r.yaml")
