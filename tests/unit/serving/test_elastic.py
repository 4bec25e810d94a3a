import random

import pytest

from sumrank_jax.generation.base import Request
from sumrank_jax.serving.jetstream import elastic
from sumrank_jax.serving.jetstream.engine import JetStreamEngine
from tests.plain import tiny


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.setattr(elastic, "SMALLEST_POOL", 4)
    monkeypatch.setattr(elastic, "SHRINK_AFTER", 3)
    return JetStreamEngine(tiny())


def test_tokens_are_unchanged_while_the_pool_grows_and_shrinks(engine):
    rng = random.Random(0)
    sizes = [(20, 30), (300, 2), (200, 4), (10, 12)]
    requests = [Request(rng.choices(range(256), k=length), count, ignore_stop=True) for length, count in sizes]
    state, owners, tokens, pages = engine.init_decode_state(), {}, [[] for _ in requests], []
    waiting = sorted(engine.prefill_many(requests), key=lambda each: -each[0])
    while waiting or state.outputs:
        if waiting:
            index, prefix = waiting.pop()
            owners[slot := engine.vacancy(prefix, state)] = index
            engine.insert(prefix, state, slot)
        for slot, (new, _) in engine.generate(None, state)[1].data.items():
            tokens[owners[slot]] += new
        pages.append(state.slots.pages)
    assert (pages[0], max(pages), pages[-1]) == (4, 8, 4)
    assert tokens == [list(completion.tokens) for completion in tiny().generate(requests)]


def test_a_prompt_waits_when_the_largest_pool_is_full(engine):
    slots = elastic.ElasticSlots(tiny().slots(4, 1, pages=16, at_least=16))
    prefix = engine.prefill(params=None, padded_tokens=[1, 2, 0, 0], true_length=2).prefix
    ten_pages, six_pages, seven_pages = ([Request([1, 2], 128 * pages - 1)] for pages in (10, 6, 7))
    slots.insert(slots.vacancy(prefix, ten_pages), prefix, ten_pages)
    assert (slots.vacancy(prefix, six_pages), slots.vacancy(prefix, seven_pages)) == (1, None)
