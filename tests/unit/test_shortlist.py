import dataclasses
import itertools
import math

import pytest

from sumrank_jax import SumRank
from sumrank_jax.core.errors import BackendError, RecipeError
from sumrank_jax.data.records import Document, Evidence
from sumrank_jax.pipeline import Shortlist, ShortlistSettings
from sumrank_jax.rank.base import Order, Reading
from sumrank_jax.rank.listwise import ListwiseRanker
from sumrank_jax.rank.simple import BlockMatching, InputOrder
from sumrank_jax.summarize.base import Summary
from sumrank_jax.summarize.extractive import WholeDocument
from sumrank_jax.summarize.llm import LLMSummarizer
from sumrank_jax.summarize.refusal import REFUSAL
from tests.scripted_models import ScriptedModel, perfect_listwise

# The cheap ranker's score, then what the summary is worth to the listwise ranker.
DOCUMENTS = ["1 worth 9", "5 worth 1", " ", "4.5 worth 3", "4 nothing", "2 worth 8"]


@dataclasses.dataclass
class ByFirstNumber:
    unreadable: bool = False
    fingerprint: str = "first number"

    def rank(self, lists):
        found = [tuple(float(text.split()[0]) for text in passages) for _, passages in lists]
        return [
            Order(
                tuple(sorted(range(len(scores)), key=lambda i: -scores[i])),
                scores,
                probabilities=tuple(1 / (1 + math.exp(3 - score)) for score in scores),
                readings=(Reading(unreadable=self.unreadable),) * len(scores),
            )
            for scores in found
        ]


def summarize(prompt):
    rest = prompt.split("Document:\n")[1].split("\n")[0].split(" ", 1)[1]
    return rest if "worth" in rest else REFUSAL


def down(*_):
    raise BackendError("the server is down")


def pipeline(first=None, reply=summarize, **settings):
    model = ScriptedModel(reply, probe=lambda prompt: 0.1 if "worth" in prompt else 0.9)
    shortlist = Shortlist(first or ByFirstNumber(), ShortlistSettings(ranker={"kind": "input-order"}, **settings))
    return SumRank(LLMSummarizer(model), ListwiseRanker(perfect_listwise()), BlockMatching(), shortlist=shortlist)


def indices(ranking):
    return [hit.index for hit in ranking]


def test_only_the_shortlist_is_summarized_and_the_rest_follow_in_its_order():
    ranker = pipeline(depth=3)
    ranking = ranker.rank("q", DOCUMENTS)
    assert [(hit.id, hit.summary, hit.quotes) for hit in ranking] == [
        ("3", "worth 3", ()),
        ("1", "worth 1", ()),
        ("4", "4 nothing", ((0, 9),)),
        ("5", "2 worth 8", ((0, 9),)),
        ("0", "1 worth 9", ((0, 9),)),
        ("2", "", ()),
    ]
    assert [hit.refused for hit in ranking] == [False, False, True, False, False, False]
    assert [len(batch) for batch in ranker.summarizer.model.batches] == [3]


@pytest.mark.parametrize(
    ("fusion", "expected"),
    [
        ({}, [1, 3, 4, 5]),
        ({"rank": 1.2}, [1, 3, 4, 5]),  # 5 - 1.2 ln 3 against 4.5 - 1.2 ln 2
        ({"rank": 1.25}, [3, 1, 5, 4]),  # and 4 - 1.25 ln 5 against 2
        ({"refusal": 0.45}, [1, 3, 4, 5]),  # 4 - 0.45 ln 9 against 2 + 0.45 ln 9
        ({"refusal": 0.46}, [1, 3, 5, 4]),
    ],
)
def test_fusion_weighs_the_three_opinions(fusion, expected):
    assert indices(pipeline(depth=4, fusion=fusion).rank("q", DOCUMENTS)) == [*expected, 0, 2]


def test_a_fused_score_comes_from_the_documents_own_signals():
    scores = {
        hit.index: hit.score for hit in pipeline(depth=2, fusion={"rank": 1.3, "refusal": 0.5}).rank("q", DOCUMENTS)
    }
    log_odds = {3: 1.5 + math.log(3), 1: 2 + math.log(3) - 1.3 * math.log(2), 4: 1 - 1.3 * math.log(3)}
    assert {index: scores[index] for index in log_odds} == pytest.approx(
        {index: 1 / (1 + math.exp(-value)) for index, value in log_odds.items()}
    )


@pytest.mark.parametrize(("count", "depth"), list(itertools.product(range(7), (1, 10))))
def test_every_document_comes_back_once(count, depth):
    assert sorted(indices(pipeline(depth=depth).rank("q", DOCUMENTS[:count]))) == list(range(count))


def test_an_unreadable_list_can_skip_the_summarizer():
    ranking = pipeline(ByFirstNumber(unreadable=True), down, skip_unreadable=True).rank("q", DOCUMENTS)
    assert indices(ranking) == [1, 3, 4, 5, 0, 2] and not ranking.degraded
    assert indices(pipeline(ByFirstNumber(unreadable=True)).rank("q", DOCUMENTS))[0] == 0


def test_a_failure_after_the_shortlist_leaves_its_order():
    ranking = pipeline(reply=down).rank("nothing", DOCUMENTS)
    assert indices(ranking) == [1, 3, 4, 5, 0, 2] and ranking.failure == "the server is down"
    with pytest.raises(BackendError):
        pipeline(reply=down).rank_many([("q", DOCUMENTS)])


def test_a_failure_of_the_shortlist_goes_to_the_fallback():
    first = ByFirstNumber()
    first.rank = down
    ranking = pipeline(first).rank("nothing", DOCUMENTS)
    assert ranking.degraded and indices(ranking)[0] == 4


def test_a_shortlist_that_answers_nonsense_fails_its_own_list_alone():
    first = ListwiseRanker(ScriptedModel(lambda prompt: "no idea" if "Query: nothing" in prompt else "[2] > [2]"))
    lists = [("nothing", DOCUMENTS), ("q", DOCUMENTS)]
    failed, repaired = pipeline(first, depth=1).rank_many(lists, degrade=True)
    assert "named no passage" in failed.failure and indices(failed)[0] == 4 and failed.unusable == 1
    assert not repaired.degraded and repaired.repaired == 1 and indices(repaired) == [1, 0, 3, 4, 5, 2]
    with pytest.raises(BackendError, match=r"set shortlist\.ranker\.mode=constrained"):
        pipeline(first).rank_many(lists)


def test_fusing_a_refusal_that_the_back_end_cannot_measure_is_an_error():
    with pytest.raises(RecipeError, match=r"shortlist\.fusion\.refusal needs"):
        SumRank.load(
            "default",
            ["summarizer.model={kind: jetstream, name: any}", "summarizer.refuse_above=null", "summarizer.mode=write"],
        )


def test_the_fingerprint_covers_the_shortlist():
    pipelines = [pipeline(), pipeline(depth=3), pipeline(fusion={}), dataclasses.replace(pipeline(), shortlist=None)]
    assert len({each.fingerprint for each in pipelines}) == 4


@dataclasses.dataclass
class Counted:
    with_evidence: bool = True
    count: int = 0
    fingerprint: str = "counted"

    def summarize(self, pairs):
        self.count += len(pairs)
        return [Summary(document.text.split(" ", 1)[1]) for _, document in pairs]


@pytest.mark.parametrize(
    ("margin", "changes", "summarized"),
    [
        (0.4, {}, 0),
        (0.6, {}, 2),
        (1.1, {}, 3),
        # In these the main stages would do more than adjust the shortlist's answer, or its scores measure nothing.
        (0.4, {"fusion": None}, 4),
        (0.4, {"with_evidence": False}, 4),
        (0.4, {"first": InputOrder()}, 4),
    ],
)
def test_only_close_calls_are_summarized(margin, changes, summarized):
    settings = {"depth": 4, "margin": margin, "fusion": {"rank": 1.25}} | changes
    summarizer = Counted(settings.pop("with_evidence", True))
    ranking = dataclasses.replace(pipeline(**settings), summarizer=summarizer).rank("q", DOCUMENTS)
    assert summarizer.count == summarized and sorted(indices(ranking)) == list(range(6))


@dataclasses.dataclass
class QuotingTheTitle:
    sentences: tuple
    fingerprint: str = "title"

    def rank(self, lists):
        reading = Reading(tuple(Evidence(*each) for each in self.sentences), ((0, 7),))
        return [Order((0,), (1.0,), readings=(reading,)) for _ in lists]


@pytest.mark.parametrize(
    ("sentences", "summary"), [([(0, 7, 9), (8, 14, 1), (15, 25, 2)], "Thirty day"), ([(0, 7, 9)], "Refunds")]
)
def test_quoting_only_the_title_never_shows_the_whole_document(sentences, summary):
    document = Document("a", "Hello. Thirty day" + " and more" * 100, "Refunds")
    assert SumRank(WholeDocument(), QuotingTheTitle(sentences)).rank("refunds", [document])[0].summary == summary
