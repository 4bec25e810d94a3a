import asyncio
import threading
from dataclasses import dataclass, field

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sumrank_jax.core.errors import BackendError, InputError
from sumrank_jax.pipeline import SumRank
from sumrank_jax.rank.base import Order
from sumrank_jax.rank.simple import BlockMatching
from sumrank_jax.serving.api import create_app
from sumrank_jax.serving.service import RerankService
from sumrank_jax.serving.settings import ApiSettings
from sumrank_jax.summarize.base import Summary

pytestmark = pytest.mark.anyio
DOCUMENTS = ["Tides follow the moon.", "A delta is made of silt.", "Silt, silt and river silt."]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@dataclass
class Parts:
    """A summarizer and a ranker that record their work, and that a test can hold up or break."""

    fingerprint: str = "parts"
    summarized: list = field(default_factory=list)
    batches: list = field(default_factory=list)
    gate: threading.Lock = field(default_factory=threading.Lock)
    answer: object = BlockMatching().rank

    def summarize(self, pairs):
        self.summarized += [document.content for _, document in pairs]
        return [Summary(document.content) for _, document in pairs]

    def rank(self, lists):
        self.batches.append([query for query, _ in lists])
        with self.gate:
            if any(query == "poison" for query, _ in lists):
                raise InputError("the query is too long for the model")
            return self.answer(lists)


class Api:
    def __init__(self, key="", fallback=None, **settings):
        self.parts = Parts()
        self.service = RerankService(SumRank(self.parts, self.parts, fallback), ApiSettings(**settings))
        transport = httpx.ASGITransport(create_app(self.service, key))
        self.client = httpx.AsyncClient(transport=transport, base_url="http://test")

    async def post(self, query="silt", documents=DOCUMENTS, **fields):
        return await self.client.post("/v1/rerank", json={"query": query, "documents": documents} | fields)

    async def order(self, *arguments, **fields):
        reply = (await self.post(*arguments, **fields)).raise_for_status().json()
        return [result["index"] for result in reply["results"]], reply["degraded"]

    async def metric(self, name):
        families = text_string_to_metric_families((await self.client.get("/metrics")).text)
        return sum(sample.value for family in families for sample in family.samples if sample.name == f"sumrank_{name}")

    async def start(self, *queries):
        """With the gate held: the first query reaches the ranker, and the others wait behind it."""
        batches, tasks = len(self.parts.batches), []
        for waiting, query in enumerate(queries):
            tasks.append(asyncio.create_task(self.post(query)))
            while len(self.parts.batches) == batches or await self.metric("waiting_requests") < waiting:
                await asyncio.sleep(0.001)
        return tasks


async def test_results_fall_and_carry_summaries_and_confidence():
    results = (await Api().post()).json()["results"]
    scores = [result["relevance_score"] for result in results]
    assert [result["summary"] for result in results] == DOCUMENTS[::-1]
    assert 1 >= scores[0] > scores[1] > scores[2] >= 0
    assert [result["confidence"] for result in results] == pytest.approx([score / sum(scores) for score in scores])
    assert not any("document" in result for result in results)


async def test_nothing_relevant_scores_nothing_and_no_documents_give_no_results():
    api = Api()
    assert {(r["relevance_score"], r["confidence"]) for r in (await api.post("zebra")).json()["results"]} == {(0, 0)}
    assert await api.order(documents=[]) == ([], False)


async def test_the_cap_on_a_source_comes_before_top_n():
    documents = [{"text": "silt " * (5 - i) + "x " * i, "source": s} for i, s in enumerate(["a", "a", None, None, "b"])]
    assert await Api().order(documents=documents, max_per_source=1, top_n=3) == ([0, 2, 3], False)
    assert await Api(max_per_source=1).order(documents=documents, top_n=0) == ([0, 2, 3, 4], False)


async def test_documents_come_back_as_they_were_sent():
    api = Api()
    body = (
        rb'{"query": "silt", "return_documents": true, "documents": ["\ud83d", {"text": "", "title": "Silt", "x": 1}]}'
    )
    reply = await api.client.post("/v2/rerank", content=body, headers={"Content-Type": "application/json"})
    assert [r["document"] for r in reply.json()["results"]] == [
        {"text": "", "title": "Silt", "x": 1},
        {"text": "\ud83d"},
    ]
    fielded = [{"text": "silt", "note": "moon"}, {"note": "silt"}]
    assert await api.order(documents=fielded, rank_fields=["note"]) == ([1, 0], False)


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"query": " "}, 422, "blank"),
        ({"query": 3}, 422, "query"),
        ({"documents": "text"}, 422, "documents"),
        ({"documents": [3]}, 422, "document 0"),
        ({"documents": [{"body": "x"}]}, 422, "'text'"),
        ({"documents": [{"id": "twin", "text": "x"}] * 2}, 422, "twin"),
        ({"documents": ["x"] * 6}, 422, "the limit is 5"),
        ({"top_n": -1}, 422, "top_n"),
        ({"documents": ["x" * 2000]}, 413, "Too Large"),
    ],
)
async def test_bad_requests_are_refused_by_cause(fields, status, cause):
    api = Api(max_documents=5, max_body_mib=0.001)
    reply = await api.post(**fields)
    assert (reply.status_code, api.parts.batches) == (status, []) and cause in reply.text


async def test_a_body_of_unstated_length_is_limited_too():
    async def endless():
        while True:
            yield b" " * 1000

    reply = await Api(max_body_mib=0.01).client.post("/v2/rerank", content=endless())
    assert reply.status_code == 413


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000])
@pytest.mark.parametrize("kind", ["application/json", "text/plain"])
async def test_what_is_no_request_gets_a_message(body, kind):
    reply = await Api().client.post("/v2/rerank", content=body, headers={"Content-Type": kind})
    assert reply.status_code in (400, 422) and reply.json()["message"]


async def test_the_key_guards_all_but_health_and_the_page():
    api = Api(key="secret")
    for header in (b"", b"Bearer", b"Bearer secre", b"Basic secret", b"Bearer \xe9"):
        api.client.headers = {b"Authorization": header}
        assert [(await api.post()).status_code, (await api.client.get("/metrics")).status_code] == [401, 401]
    assert [(await api.client.get(path)).status_code for path in ("/", "/health")] == [200, 200]
    api.client.headers = {"Authorization": "Bearer secret"}
    assert await api.order() == ([2, 1, 0], False)


async def test_orders_and_summaries_are_cached_by_their_text():
    api = Api()
    assert await api.order() == await api.order()
    assert (len(api.parts.batches), await api.metric("cache_hits_total")) == (1, 1)
    assert await api.order(documents=["New silt.", DOCUMENTS[2]]) == ([1, 0], False)
    assert api.parts.summarized == [*DOCUMENTS, "New silt."]
    assert await api.order("moon") == ([0, 1, 2], False)


async def test_waiting_requests_share_a_batch_and_a_full_queue_refuses_all_but_cached_ones():
    api = Api(max_queue=3, batch_documents=6)
    await api.post("known")
    with api.parts.gate:
        tasks = await api.start("a", "b", "c", "d")
        refused = await api.post("e")
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert (await api.post("known")).status_code == 200
    assert [(await task).status_code for task in tasks] == [200] * 4
    assert api.parts.batches == [["known"], ["a"], ["b", "c"], ["d"]]


async def test_slow_uploads_are_bounded_and_the_next_is_refused_unread():
    api, finish, begun = Api(max_queue=1), asyncio.Event(), []

    async def body():
        begun.append(True)
        await finish.wait()
        yield b"{}"

    uploads = [asyncio.create_task(api.client.post("/v1/rerank", content=body())) for _ in range(19)]
    done, _ = await asyncio.wait(uploads, return_when=asyncio.FIRST_COMPLETED)
    assert [task.result().status_code for task in done] == [429] and len(begun) == 18
    finish.set()
    await asyncio.gather(*uploads)
    assert (await api.post()).status_code == 200


async def test_one_requests_fault_spares_its_batch_and_one_that_left_is_dropped():
    api = Api()
    with api.parts.gate:
        *tasks, left = await api.start("a", "poison", "b", "left")
        left.cancel()
        while await api.metric("waiting_requests") > 2:
            await asyncio.sleep(0.001)
    assert [(await task).status_code for task in tasks] == [200, 422, 200]
    assert not any("left" in batch for batch in api.parts.batches)


def down(lists):
    raise BackendError("10.1.2.3 is down")


def nonsense(lists):
    return [Order((1, 0, 2), answers=1, repaired=1, unusable=1) for _ in lists]


@pytest.mark.parametrize("answer", [down, nonsense])
@pytest.mark.parametrize(("fallback", "order"), [(None, [0, 1, 2]), (BlockMatching(), [2, 1, 0])])
async def test_a_failure_is_degraded_counted_and_never_cached(answer, fallback, order):
    api = Api(fallback=fallback)
    api.parts.answer = answer
    assert await api.order() == (order, True)
    assert "10.1.2.3" not in (await api.post()).text
    api.parts.answer = Parts.answer
    assert await api.order() == ([2, 1, 0], False)
    assert await api.metric("degraded_total") == 2


async def test_a_ranker_that_hangs_is_not_waited_for():
    api = Api(fallback=BlockMatching(), timeout=0.05)
    with api.parts.gate:
        assert [await api.order(), await api.order("moon")] == [([2, 1, 0], True), ([0, 1, 2], True)]


async def test_repeats_that_change_their_top_five_are_counted():
    api = Api(cache_mib=0)
    for indices in [(0, 1, 2, 3, 4, 5, 6), (0, 1, 2, 3, 4, 6, 5), (1, 0, 2, 3, 4, 5, 6)]:
        api.parts.answer = lambda lists, indices=indices: [Order(indices)]
        await api.post(documents=list("abcdefg"))
    assert [await api.metric("repeats_total"), await api.metric("repeats_changed_total")] == [2, 1]
