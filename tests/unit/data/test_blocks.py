import bm25s
import numpy as np
import pytest

from sumrank_jax.data.blocks import match_scores, ranked_blocks, split_blocks, terms
from sumrank_jax.data.sentences import GAP, quote


def best_blocks(query, text, count, words=100):
    return quote(text, ranked_blocks(query, text, words)[:count])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The King\u2019s horses were running!", ["king", "hors", "were", "run"]),
        ("Café cafe\u0301 \uff23AFE", ["cafe"] * 3),
        ("vitamin C, __init__ 3.12", ["vitamin", "c", "init", "3", "12"]),
        ("GPU加速。好", ["gpu", "加", "速", "加速", "好"]),
        ("हिन्दी भाषा।", ["हिन्दी", "भाषा"]),
        (" \n… \ud800", []),
    ],
)
def test_terms(text, expected):
    assert terms(text) == expected


def test_blocks_end_with_sentences():
    assert split_blocks("One two three four. Five six seven. Eight", 6) == [
        "One two three four.",
        "Five six seven. Eight",
    ]


def test_match_scores_are_bm25():
    blocks = ["cats chase mice", "dogs chase cats and more cats", "fish swim", "mice"]
    reference = bm25s.BM25(k1=0.9, b=0.4)
    reference.index([terms(block) for block in blocks], show_progress=False)
    expected, scores = reference.get_scores(terms("cats mice")), match_scores("cats mice", blocks)
    np.testing.assert_allclose(scores / scores.max(), expected / expected.max(), rtol=1e-5)
    assert scores.max() < 1
    assert match_scores("the", blocks).tolist() == match_scores("owl", blocks).tolist() == [0] * 4


@pytest.mark.parametrize(
    ("filler", "needle", "query"),
    [
        ("Nothing much happened that day. ", "The keeper lit the lighthouse. ", "who lights lighthouses"),
        ("今天天气很好我们去公园散步", "长城全长两万多公里", "长城有多长"),
        ("วันนี้อากาศดีมาก", "ช้างกินกล้วย", "ช้างกินอะไร"),
    ],
)
def test_the_best_block_holds_the_evidence(filler, needle, query):
    found = best_blocks(query, filler * 3001 + needle + filler * 500, 1)
    assert needle.strip() in found
    assert len(found) < 700


def test_blocks_keep_their_order_and_the_head_stands_in_for_no_match():
    text = "An owl. A cat. A dog. Cat dog."
    assert best_blocks("cat dog", text, 2, words=3) == f"A cat.{GAP}Cat dog."
    assert best_blocks("zebra", text, 1, words=3) == "An owl."
    assert best_blocks("zebra", " \n", 3) == ""
