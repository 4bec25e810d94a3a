import numpy as np
import pytest

from sumrank_jax.model import packing
from sumrank_jax.model.buckets import bucket, ladder
from sumrank_jax.model.packing import Family, pack


def seen_by(rows, row, column):
    """The flat indices of the tokens that one attends to."""
    own = row * rows.tokens.shape[1] + np.flatnonzero(rows.ends[row, : column + 1] > column)
    return [*(rows.split.ancestors[row][rows.split.ends[row] > column] if rows.split else []), *own]


@pytest.mark.parametrize("shards", [2, 5, 8])
@pytest.mark.parametrize("seed", range(10))
def test_each_scored_token_sees_exactly_what_precedes_it(seed, shards):
    generator = np.random.default_rng(seed)

    def text(low, high):  # few kinds of token, so that starts often coincide
        return generator.integers(0, 3, generator.integers(low, high)).tolist()

    families = [
        Family(text(1, 150 * (1 + seed % 3)), [text(0, 9) for _ in range(generator.integers(5))]) for _ in range(12)
    ]
    placed = []
    for batch in pack(families, 128 * shards * (1 + seed % 4), shards):
        tokens, positions, _, sources, targets, _, split, _ = batch.rows
        assert len(tokens) % shards == 0
        for index, row, path, spans in batch.places:
            placed.append(index)
            assert tokens.flat[path].tolist() == families[index].prompt
            for continuation, span in zip(families[index].continuations, spans, strict=True):
                scored = (split.order if split else np.arange(targets.size).reshape(targets.shape))[row, span]
                assert targets.flat[scored].tolist() == continuation
                for done, place in enumerate(scored):
                    seen = seen_by(batch.rows, place // targets.shape[1], sources.flat[place])
                    assert tokens.flat[seen].tolist() == families[index].prompt + continuation[:done]
                    assert positions.flat[seen].tolist() == list(range(len(seen)))
    assert sorted(placed) == list(range(12))


@pytest.mark.parametrize("shards", [1, 2, 4, 8, 32])
@pytest.mark.parametrize("lengths", [(200, 8192), (4200, 8192), (100, 2048)])
@pytest.mark.parametrize("continued", [False, True])
def test_32_mixed_prompts_on_accelerators_are_padded_by_a_fifth_at_most(monkeypatch, shards, lengths, continued):
    monkeypatch.setattr(packing, "on_cpu", lambda: False)
    generator = np.random.default_rng(shards)
    sizes = np.exp(generator.uniform(*np.log(lengths), 32)).astype(int)
    families = [Family([first] * size, [[1] * 60, [2] * 40] * continued) for first, size in enumerate(sizes)]
    batches = list(pack(families, 16384 * shards, shards))
    assert sum(batch.rows.tokens.size for batch in batches) <= 1.2 * sum(batch.tokens for batch in batches)


def test_rows_count_as_causal_only_if_each_is_one_sequence(monkeypatch):
    monkeypatch.setattr(packing, "on_cpu", lambda: False)

    def causal(*families):
        return [batch.rows.chains is not None for batch in pack(families, 16384)] == [True]

    assert causal(Family([1] * 600), Family([2] * 590, [[3] * 9]))
    assert not causal(Family([1] * 600), Family([2] * 590, [[3] * 9, [4] * 9]))
    assert not causal(Family([1] * 600), Family([2] * 300), Family([3] * 300))


def test_one_prompt_is_spread_over_the_shards():
    [batch] = pack([Family([1] * 7500)], 16384 * 4, 4)
    assert batch.rows.tokens.shape == (4, 1920)


def test_what_is_shared_is_held_once():
    prompt = list(range(100))
    [batch] = pack([Family(prompt, [[7, 8, 9], [7, 8, 9], [7, 5, 5], [3]]), Family([*prompt[:50], 0])], 512)
    assert batch.tokens == 100 + 3 + 1


def test_mixed_lengths_need_little_padding():
    generator = np.random.default_rng(0)
    batches = list(
        pack([Family(generator.integers(0, 999, n).tolist()) for n in generator.integers(50, 2000, 100)], 4096)
    )
    assert sum(batch.tokens for batch in batches) > 0.97 * sum(batch.rows.tokens.size for batch in batches)


def test_buckets_are_few_and_tight():
    sizes = ladder(32768, 128)
    assert len(sizes) == 28
    assert all(bucket(n, 128) in sizes and n <= bucket(n, 128) < 1.25 * n + 128 for n in range(1, 32768, 37))
