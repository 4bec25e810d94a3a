"""A real API server, under Cohere's own client and in a real browser."""

import shutil

import cohere
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import Server

KEY = "a-test-key"
DOCUMENTS = ["Tides follow the moon.", "A delta is made of silt.", "Bees dance."]


@pytest.fixture(scope="module")
def server():
    with Server("api", config="block-matching", environment={"SUMRANK_API_KEY": KEY}) as server:
        yield server


def test_coheres_clients(server):
    v1 = cohere.Client(KEY, base_url=server.url)
    [result] = v1.rerank(
        query="silt", documents=[{"text": t} for t in DOCUMENTS], top_n=1, return_documents=True
    ).results
    assert (result.index, result.document.text, result.summary) == (1, DOCUMENTS[1], DOCUMENTS[1])
    v2 = cohere.ClientV2(KEY, base_url=server.url)
    reply = v2.rerank(model="any", query="bees", documents=DOCUMENTS, max_tokens_per_doc=4000)
    assert [result.index for result in reply.results] == [2, 0, 1] and reply.degraded is False
    with pytest.raises(cohere.UnprocessableEntityError, match="blank"):
        v2.rerank(model="any", query="", documents=DOCUMENTS)
    with pytest.raises(cohere.UnauthorizedError):
        cohere.ClientV2("wrong", base_url=server.url).rerank(model="any", query="bees", documents=DOCUMENTS)
    assert KEY not in "".join(server.log)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_ranks_what_is_pasted_dropped_and_chosen_and_shows_it_as_text(server):
    markup = '<img src=x onerror="document.title=1"><b>silt</b> silt'
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, errors = browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        page.get_by_label("Query").fill("silt")
        page.get_by_label("Documents").fill(f"Tides follow the moon.\n---\n{markup}")
        dropped = page.evaluate_handle(
            "() => { const d = new DataTransfer(); d.items.add(new File(['Bees dance.'], '<i>bees.txt')); return d }"
        )
        page.dispatch_event("body", "drop", {"dataTransfer": dropped})
        expect(page.locator("#files li")).to_have_count(1)
        chosen = {"windows.txt": "Silt. Silt é silt.".encode("utf-16"), "photo.png": b"\x89PNG\0"}
        page.set_input_files(
            "#chooser", [{"name": n, "mimeType": "text/plain", "buffer": b} for n, b in chosen.items()]
        )
        expect(page.get_by_role("status")).to_contain_text("photo.png")
        page.get_by_role("button", name="Rank").click()
        page.get_by_label("Key").fill(KEY)
        page.get_by_role("button", name="Rank").click()
        expect(page.locator("#results h2")).to_have_text(["windows.txt", "Document 2", "Document 1", "<i>bees.txt"])
        expect(page.locator("#results p")).to_have_text(["Silt. Silt é silt.", markup, DOCUMENTS[0], DOCUMENTS[2]])
        assert (page.locator("img, b, i").count(), page.title(), errors) == (0, "SumRank", [])
