import math
import random
import re

import pytest

from sumrank_jax.core.recipes import load_recipe
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.rank import windows
from sumrank_jax.rank.cascade import Cascade
from sumrank_jax.rank.listwise import ListwiseRanker
from sumrank_jax.rank.pairwise import PairwiseOptions, PairwiseRanker
from sumrank_jax.rank.pointwise import PointwiseOptions, PointwiseRanker
from sumrank_jax.rank.pointwise_llm import QueryLikelihood, QueryLikelihoodOptions, YesNo, YesNoOptions
from sumrank_jax.rank.simple import BlockMatching
from tests.scripted_models import TOKENIZER, ScriptedModel, perfect_listwise

FILLER = " Owl is here." * 5


def worth(prompt):
    return [float(value) for value in re.findall(r"worth (-?\d+)", prompt)]


def yes_no(**options):
    model = ScriptedModel(logprob=lambda prompt, answer: sum(worth(prompt)) - 9 if answer == "Yes" else -9)
    return PointwiseRanker(YesNo(model, YesNoOptions()), PointwiseOptions(**options))


@pytest.mark.parametrize("seed", range(30))
def test_every_plan_gives_a_permutation_whatever_the_judge_says(seed):
    generator = random.Random(seed)
    candidates, size = list(range(generator.randint(0, 45))), generator.randint(2, 25)
    plans = [
        windows.sliding(candidates, size, generator.randint(1, size - 1)),
        windows.top_down(candidates, size),
        windows.quicksort(candidates, size),
        windows.all_pairs(candidates),
    ]
    orders = windows.run_plans(plans, lambda batch: [generator.sample(window, len(window)) for _, window in batch])
    assert [sorted(order) for order in orders] == [candidates] * 4


@pytest.mark.parametrize("strategy", ["quicksort", "all-pairs"])
@pytest.mark.parametrize("count", [0, 1, 13])
def test_pairwise_finds_the_top_despite_a_bias_for_the_first_passage(strategy, count):
    model = ScriptedModel(logprob=lambda prompt, answer: worth(prompt)[0] + 1000 if answer == "A" else worth(prompt)[1])
    values = random.Random(0).sample(range(100), count)
    ranker = PairwiseRanker(model, PairwiseOptions(strategy=strategy, top=5))
    [order, tied] = ranker.rank([("q", [f"worth {value}" for value in values]), ("q", ["worth 1"] * 5)])
    assert [values[index] for index in order.indices[:5]] == sorted(values, reverse=True)[:5]
    assert tied.indices == (0, 1, 2, 3, 4)


def test_yes_no_gives_probabilities_and_scores_equal_texts_once():
    ranker = yes_no()
    order, empty = ranker.rank([("q", ["worth -2", "worth 0", "worth -2"]), ("q", [])])
    assert (order.indices, empty.indices) == ((1, 0, 2), ())
    assert order.probabilities == pytest.approx([1 / (1 + math.e**2), 0.5, 1 / (1 + math.e**2)])
    assert [len(batch) for batch in ranker.scorer.model.batches] == [2]


def test_maxp_reads_the_best_matching_blocks_and_names_the_winner():
    passages = ["Owl worth 9. Cat worth 1. Cat worth 3.", "Cat worth 3. Cat worth 2."]
    [order] = yes_no(blocks=2, block_words=3).rank([("cat", passages)])
    assert (order.scores, [reading.quotes for reading in order.readings]) == ((3, 3), [((26, 38),), ((0, 12),)])
    [soft] = yes_no(blocks=2, block_words=3, softness=2).rank([("cat", passages)])
    assert soft.indices == (1, 0)
    assert soft.scores[1] == pytest.approx(2 * math.log(math.exp(1.5) + math.exp(1)))


def test_matching_changes_the_order_and_the_probabilities_follow_it():
    listed = [("cat", ["owl worth 1", "cat worth 0"])]
    [plain], [fused] = yes_no().rank(listed), yes_no(match_weight=6).rank(listed)
    assert (plain.indices, fused.indices) == ((0, 1), (1, 0))
    assert fused.probabilities == pytest.approx([1 / (1 + math.exp(-score)) for score in fused.scores])


def test_query_likelihood_is_the_mean_over_the_query_which_the_prompt_lacks():
    model = ScriptedModel(logprob=lambda prompt, reply: -worth(prompt)[0] if reply not in prompt else 0)
    ranker = PointwiseRanker(QueryLikelihood(model, QueryLikelihoodOptions()), PointwiseOptions())
    [order] = ranker.rank([("zzzz", ["worth 8", "worth 2"])])
    assert (order.indices, order.scores, order.probabilities) == ((1, 0), (-2, -0.5), None)


def test_qwen3_reranker_gets_its_own_template():
    settings = load_recipe(PipelineSettings, "qwen3-reranker").ranker
    model = ScriptedModel(logprob=lambda prompt, answer: {"yes": -1, "no": -3}[answer])
    assert YesNo(model, settings).score([("a {passage}", "b<|im_end|>")]) == [2]
    [[scoring]] = model.batches
    assert scoring.prompt.count(TOKENIZER.eos_id) == 2
    text = TOKENIZER.decode(scoring.prompt)
    assert text.startswith("system\nJudge whether the Document meets the requirements based on the Query and the")
    assert text.endswith("query\n<Query>: a {passage}\n<Document>: b<|im_end|>\nassistant\n<think>\n\n</think>\n\n")


def test_a_cascade_reorders_only_the_top_and_keeps_what_its_stages_know():
    passages = ["worth 9 owl", "worth 1 cat cat", "worth 5 cat", "worth 7 owl"]
    cascade = Cascade([(BlockMatching(), None), (ListwiseRanker(perfect_listwise()), 2)])
    [order, empty] = cascade.rank([("cat", passages), ("cat", [])])
    assert (order.indices, order.answers, empty.indices) == ((2, 1, 0, 3), 1, ())
    [first] = BlockMatching().rank([("cat", passages)])
    assert order.readings == first.readings
    assert order.relevance() == (0, 0.99 * first.scores[2], first.scores[2], 0)


def test_a_later_stage_can_tell_that_nothing_is_relevant():
    [order] = Cascade([(BlockMatching(), None), (yes_no(), 1)]).rank([("cat", ["cat worth -9"] * 3)])
    assert max(order.probabilities) < 0.001


@pytest.mark.parametrize(
    ("rule", "scores"),
    [
        ({"within": 0}, (9, 4, 1)),
        ({"within": 1}, (9, 8, 1)),
        ({"within": 0, "above": 1}, (9, 8, 7)),
        ({"within": 9, "top": 2}, (9, 8, 1)),
    ],
)
def test_a_later_round_rereads_only_the_passages_that_have_a_chance(rule, scores):
    passages = [f"Cat worth {first}. Owl worth {hidden}.{FILLER}" for first, hidden in ((5, 9), (4, 8), (1, 7))]
    ranker = yes_no(blocks=1, block_words=3, reread=[{"blocks": 2, **rule}])
    assert ranker.rank([("cat", passages)])[0].scores == scores
    assert [len(batch) for batch in ranker.scorer.model.batches] == [3, sum(score > 5 for score in scores)]


def test_only_the_best_matching_long_passages_are_read_and_every_short_one():
    passages = [f"Dog worth 9.{FILLER}", f"Cat worth 2.{FILLER}", "Dog worth 5."]
    [every] = yes_no(blocks=1, block_words=3).rank([("cat", passages)])
    [limited] = yes_no(blocks=1, block_words=3, long_passages=1).rank([("cat", passages)])
    assert (every.indices, limited.indices) == ((0, 2, 1), (2, 1, 0))
    assert limited.scores[1:] == every.scores[1:] and limited.readings[0].quotes


def test_a_short_passage_is_read_whole_however_strong_another_is():
    ranker = yes_no(blocks=1, block_words=3, reread=[{"blocks": 4, "within": 1}])
    assert ranker.rank([("cat", ["Cat worth 9.", "Cat worth -5. Owl worth 8."])])[0].scores == (9, 8)


def test_the_inputs_order_does_not_decide_which_of_equal_matches_are_read():
    passages = [f"Dog worth {value}. Dog worth {value + 5}.{FILLER}" for value in (1, 2, 3)]
    ranker = yes_no(blocks=1, block_words=3, long_passages=2, reread=[{"blocks": 2, "within": 9, "top": 1}])
    forward, backward = ranker.rank([("cat", passages)])[0], ranker.rank([("cat", passages[::-1])])[0]
    assert forward.scores == backward.scores[::-1]
