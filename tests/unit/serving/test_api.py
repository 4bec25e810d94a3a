import asyncio
import threading
import time
from dataclasses import dataclass, field

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sumrank_jax.core.errors import BackendError, InputError
from sumrank_jax.core.progress import progress
from sumrank_jax.pipeline import SumRank
from sumrank_jax.rank.base import Order
from sumrank_jax.rank.simple import BlockMatching
from sumrank_jax.serving.api import create_app
from sumrank_jax.serving.service import RerankService
from sumrank_jax.serving.settings import ApiSettings
from sumrank_jax.summarize.base import Summary

pytestmark = pytest.mark.anyio
DOCUMENTS = ["Tides follow the moon.", "A delta is made of silt.", "Silt, silt and river silt."]
JSON = {"Content-Type": "application/json"}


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
        self.client = httpx.AsyncClient(transport=transport, base_url="http://localhost")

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
    reply = await api.client.post("/v2/rerank", content=body, headers=JSON)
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
        ({"top_n": 1, "top_k": 2}, 422, "they differ"),
        ({"topn": 1}, 422, "topn: this server can't honour"),
        ({"relevant_spans": {"mode": "enabled"}}, 422, "relevant_spans"),
        ({"raw_scores": True}, 422, "raw_scores: scores are always in 0..1"),
        ({"priority": 3}, 422, "priority"),
        ({"documents": ["x" * 2000]}, 413, "limit of 0.001 MiB"),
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
@pytest.mark.parametrize("path", ["/v2/rerank", "/rerank"])
async def test_what_is_no_request_gets_a_message(body, kind, path):
    reply = await Api().client.post(path, content=body, headers={"Content-Type": kind})
    assert reply.status_code in (400, 422) and reply.json()["message"]


async def test_deep_nesting_is_refused_before_parsing_and_brackets_in_text_are_text():
    api, headers = Api(), {"Content-Type": "application/json"}
    reply = await api.client.post("/v2/rerank", content=b'{"a":[' * 101 + b"]}" * 101, headers=headers)
    assert reply.status_code == 422 and "nested" in reply.json()["message"]
    assert (await api.post(query='\\"[{' * 300)).status_code == 200


async def test_the_key_guards_all_but_health_and_the_page():
    api = Api(key="secret")
    for header in (b"", b"Bearer", b"Bearer secre", b"Basic secret", b"Bearer \xe9"):
        api.client.headers = {b"Authorization": header}
        replies = await api.post(), await api.client.get("/metrics"), await api.client.post("/page/read?name=a")
        assert [reply.status_code for reply in replies] == [401] * 3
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


async def test_quotes_are_code_points_of_the_text_and_a_cached_order_does_not_hold_the_documents():
    service = RerankService(SumRank.load("block-matching"), ApiSettings(cache_mib=0.02))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(create_app(service)), base_url="http://localhost")
    text = "The sea \U0001f30a is wide.\n\n" * 2000 + "A delta is silt."
    for _ in range(2):
        reply = await client.post("/v2/rerank", json={"query": "silt", "documents": [{"title": "T", "text": text}]})
        quotes = reply.json()["results"][0]["quotes"]
        assert text[quotes[-1]["start"] : quotes[-1]["end"]].endswith("A delta is silt.")
        assert quotes[-1]["end"] == len(text)
    assert service.metrics.registry.get_sample_value("sumrank_cache_hits_total") == 1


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


async def test_by_default_a_request_shares_its_batch_with_no_other():
    api = Api()
    with api.parts.gate:
        tasks = await api.start("a", "b", "c")
    await asyncio.gather(*tasks)
    assert api.parts.batches == [["a"], ["b"], ["c"]]


class Large:
    """A request for the query "large", whose ranker reports progress until `done`."""

    def __init__(self, api, steps=float("inf")):
        self.api, self.left, self.steps, self.ended = api, steps, 0, threading.Event()
        api.parts.gate, api.parts.answer = threading.RLock(), self.rank

    def rank(self, lists):
        if lists[0][0] == "large":
            try:
                with progress("ranking", None, "step") as bar:
                    while self.steps < self.left:
                        time.sleep(0.001)
                        self.steps += 1
                        bar.update()
            except Exception as error:
                raise BackendError("a part that catches everything") from error
            finally:
                self.ended.set()
        return BlockMatching().rank(lists)

    async def start(self, documents=DOCUMENTS * 4):
        task = asyncio.create_task(self.api.order("large", documents))
        while not self.steps:
            await asyncio.sleep(0.001)
        return task


@pytest.mark.parametrize("documents", [DOCUMENTS * 4, ["silt " * 25_000]], ids=["many", "long"])
async def test_a_small_request_does_not_wait_for_a_large_one(documents):
    large = Large(api := Api())
    task = await large.start(documents)
    similar = asyncio.create_task(api.order("similar", DOCUMENTS * 2))
    assert await api.order() == ([2, 1, 0], False)
    assert (await api.post("poison")).status_code == 422
    assert not (large.ended.is_set() or similar.done())
    large.left = 0
    assert await task == (list(range(len(documents))), False)
    await similar


async def test_a_stream_of_small_requests_does_not_starve_a_large_one():
    large = Large(api := Api(cache_mib=0), steps=20)
    task = await large.start()

    async def ask():
        while not task.done():
            await api.order()

    await asyncio.gather(*(ask() for _ in range(8)))
    assert not (await task)[1]


async def test_work_stops_when_its_client_leaves():
    large = Large(api := Api())
    (await large.start()).cancel()
    assert await asyncio.to_thread(large.ended.wait, 60)
    assert (await api.order("similar", DOCUMENTS * 4))[1] is False
    assert await api.metric("degraded_total") == 0


async def test_work_stops_when_the_fallback_has_answered_for_it():
    large = Large(Api(timeout=1))
    assert (await (await large.start()))[1] is True
    assert await asyncio.to_thread(large.ended.wait, 60)


async def upload(*chunks, pause=3600):
    for chunk in chunks:
        yield chunk
        await asyncio.sleep(pause)


async def test_stalled_uploads_keep_nobody_out():
    api = Api(max_queue=1, stall_timeout=3600)
    stalled = [asyncio.create_task(api.client.post("/v1/rerank", content=upload(b"{"))) for _ in range(144)]
    await asyncio.sleep(0.05)
    assert await api.order() == ([2, 1, 0], False)
    assert all(task.cancel() for task in stalled)


@pytest.mark.parametrize("path", ["/v1/rerank", "/rerank", "/page/read?name=a"])
@pytest.mark.parametrize(("chunks", "pause"), [([b" " * 10**7], 3600), ([b" "] * 10**6, 0.001)], ids=["stall", "drip"])
async def test_an_upload_that_stalls_or_trickles_times_out(path, chunks, pause):
    reply = await Api(stall_timeout=0.05).client.post(path, content=upload(*chunks, pause=pause))
    assert (reply.status_code, reply.headers["Connection"]) == (408, "close")


async def test_a_slow_but_steady_upload_outlasts_the_timeout():
    chunks = [b" " * 20_000] * 150 + [b'{"query": "silt", "texts": []}']
    client = Api(stall_timeout=1).client
    reply = await client.post("/rerank", content=upload(*chunks, pause=0.01), headers=JSON)
    assert reply.status_code == 200


async def test_the_bytes_of_all_uploads_together_are_bounded():
    api = Api(max_queue=1, max_body_mib=0.001, stall_timeout=3600)
    uploads = [asyncio.create_task(api.client.post("/v1/rerank", content=upload(b" " * 1000))) for _ in range(4)]
    done, held = await asyncio.wait(uploads, return_when=asyncio.FIRST_COMPLETED)
    assert [task.result().status_code for task in done] == [429]
    assert all(task.cancel() for task in held)
    await asyncio.wait(held)
    assert (await api.post("silt " * 150)).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "LOCALHOST:9", "Origin": "http://localhost:5173"}, 200),
        ({"Host": "rank.example", "Origin": "https://rank.example"}, 200),
        ({"Host": "other.example:8000"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_without_a_key_a_foreign_host_or_origin_is_refused(headers, status):
    keyless, keyed = Api(allowed_hosts=["Rank.example"]), Api(key="secret")
    keyless.client.headers, keyed.client.headers = headers, headers | {"Authorization": "Bearer secret"}
    replies = [await keyless.post(), *[await keyless.client.get(path) for path in ("/", "/metrics")]]
    assert [reply.status_code for reply in replies] == [status] * 3
    assert (await keyed.post()).status_code == 200


async def test_teis_request_gets_teis_reply():
    api = Api()
    scores = [result["relevance_score"] for result in (await api.post()).json()["results"]]
    body = {"query": "silt", "texts": DOCUMENTS, "truncate": True, "truncation_direction": "Right", "raw_scores": False}
    reply = await api.client.post("/rerank", json=body)
    assert reply.json() == [{"index": 2 - rank, "score": score} for rank, score in enumerate(scores)]
    assert "SumRank-Degraded" not in reply.headers
    reply = await api.client.post("/rerank", json=body | {"return_text": True})
    assert [result["text"] for result in reply.json()] == DOCUMENTS[::-1]
    reply = await api.client.post("/rerank", json=body | {"truncation_direction": "left"})
    assert reply.json()["message"].startswith("truncation_direction: ")
    api.parts.answer = down
    assert (await api.client.post("/rerank", json=body | {"query": "moon"})).headers["SumRank-Degraded"] == "true"


async def test_infinitys_request_gets_infinitys_reply():
    client = Api().client
    [model] = (await client.get("/models")).json()["data"]
    body = {"query": "silt", "documents": DOCUMENTS, "return_documents": True, "raw_scores": False, "top_n": None}
    reply = (await client.post("/rerank", json=body | {"model": model["id"]})).json()
    assert [result["document"] for result in reply["results"]] == DOCUMENTS[::-1]
    size = sum(len("silt" + text) for text in DOCUMENTS)
    assert (reply["model"], reply["usage"]) == (model["id"], {"prompt_tokens": size, "total_tokens": size})


async def test_top_k_is_top_n_and_a_field_without_effect_gets_a_warning():
    api = Api()
    assert await api.order(top_k=2, unknown=None) == await api.order(top_k=2, top_n=2) == ([2, 1], False)
    [warning] = (await api.post(max_tokens_per_doc=4096)).json()["meta"]["warnings"]
    assert warning.startswith("max_tokens_per_doc has no effect") and "meta" not in (await api.post()).json()
    assert "TeiRequest" in (await api.client.get("/openapi.json")).text


async def test_one_requests_fault_spares_its_batch_and_one_that_left_is_dropped():
    api = Api(batch_documents=256)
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
