"""The default recipe, with its real weights, on the kinds of input that mislead a reranker."""

import random
import textwrap
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sumrank_jax import SumRank
from sumrank_jax.cli import main
from sumrank_jax.core.errors import BackendError
from sumrank_jax.data.sentences import split_sentences
from sumrank_jax.pipeline.request import MAX_QUERY_CHARACTERS
from sumrank_jax.serving.service import RerankService
from sumrank_jax.serving.settings import ApiSettings

QUESTION = "How long may a landlord keep a deposit after the tenant moves out?"
ANSWER = "A landlord must return the deposit within 21 days after the tenant moves out."
TENANCY = f"Rent is due on the first of the month. {ANSWER} Pets need written consent."
BREAD = "Mix the flour with water and yeast. Knead the dough for ten minutes. Bake it until the crust is brown."
PARKING = "Each flat has one parking space. Visitors may park in the yard for two hours."
OWLS = "Barn owls hunt mice at night. They nest in old buildings and hollow trees."
DOCUMENTS = [BREAD, PARKING, OWLS, TENANCY]
CLAUSE = (
    "Your rights under this agreement are restored for good if the owner notifies you of the breach by some reasonable "
    "means, this is the first time that you have had notice of a breach of this agreement from that owner, whether for "
    "this work or for any other, and you cure the breach within 30 days after you receive the notice."
)
AGREEMENT = (
    "You may not copy the work except as this agreement allows. If you stop all breach, your rights are restored "
    f"unless the owner fails to notify you within 60 days. {CLAUSE} Nothing here limits fair use."
)


@pytest.fixture(scope="module")
def default():
    return SumRank.load()


def background(words):
    generator = random.Random(0)
    people, deeds = ["My sister", "A colleague", "The neighbour"], ["painted", "sold", "repaired", "photographed"]
    things, times = ["a boat", "the old piano", "her bicycle", "a clock"], ["in March", "last week", "years ago"]
    return " ".join(" ".join(map(generator.choice, (people, deeds, things, times))) + "." for _ in range(words // 7))


def quoted(hit):
    """The summary's sentences, once it is clear that they are whole ones of the document."""
    text = hit.document.text
    assert hit.quotes and set(hit.quotes) <= set(split_sentences(text))
    sentences = [" ".join(text[start:end].split()) for start, end in hit.quotes]
    assert hit.summary.replace("…", "").split() == " ".join(sentences).split()
    return sentences


def test_the_demo_answers_its_question(capsys):
    assert main(["demo"]) == 0
    best = capsys.readouterr().out.partition("Reranked")[2].split("\n\n")[1]
    assert '"finally"' in best and "cleanup" in best


@pytest.mark.parametrize("width", [40, 72, 1000])
def test_a_long_or_wrapped_sentence_is_quoted_whole(default, width):
    query = "how many days do I have to cure a breach after receiving notice?"
    best, other = default.rank(query, [OWLS, textwrap.fill(AGREEMENT, width)])
    assert best.index == 1 and CLAUSE in quoted(best) and quoted(other)


def test_a_summary_never_repeats_the_query_or_invents_an_answer(default):
    query = "What I need to know is whether a landlord may keep a deposit for repainting."
    assert all(quoted(hit) and hit.score < 0.5 for hit in default.rank(query, [PARKING, BREAD]))


def test_an_answer_that_sounds_like_a_refusal_is_quoted(default):
    finding = "The 2019 audit found no relevant information against Smith."
    best = default.rank("What did the 2019 audit find against Smith?", [OWLS, f"Smith joined in 2001. {finding}"])[0]
    assert finding in quoted(best) and not best.refused


@pytest.mark.parametrize(("query", "text"), [(QUESTION.upper(), TENANCY), (QUESTION, TENANCY.upper())])
def test_capitals_give_the_same_result(default, query, text):
    plain, shouted = default.rank(QUESTION, DOCUMENTS)[0], default.rank(query, [*DOCUMENTS[:3], text])[0]
    assert (shouted.index, shouted.quotes, shouted.refused) == (3, plain.quotes, False)
    assert shouted.score == pytest.approx(plain.score, abs=0.02)


def test_a_score_is_the_documents_own_whatever_stands_beside_it(default):
    alone = {text: default.rank(QUESTION, [text])[0].score for text in (TENANCY, PARKING)}
    among = {hit.document.text: hit.score for hit in default.rank(QUESTION, DOCUMENTS)}
    assert {text: among[text] for text in alone} == pytest.approx(alone, abs=0.1)
    assert among[TENANCY] > 0.9 and among[PARKING] < 0.1


@pytest.mark.parametrize(("before", "after"), [(500, 0), (0, 500), (250, 250), (3400, 0)])
def test_a_long_query_is_answered_wherever_its_question_is(default, before, after):
    query = f"{background(before)} {QUESTION} {background(after)}"[-MAX_QUERY_CHARACTERS:]
    best, *others = default.rank(query, DOCUMENTS)
    assert ANSWER in quoted(best) and best.score > 0.5 > max(hit.score for hit in others)


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("kubectl rollout undo", "To go back to the previous revision, run kubectl rollout undo deployment/web."),
        ("parse json config", "cfg = json.loads(path.read_text())  # parse cfg.json"),
        ("cheap automobile", "This car costs very little, and is the most affordable vehicle on sale."),
    ],
)
def test_a_short_or_technical_query_is_read_by_the_model(default, query, answer):
    [order] = default.shortlist.ranker.rank([(query, [BREAD, OWLS, answer])])
    assert order.indices[0] == 2 and not any(reading.unreadable for reading in order.readings)


@pytest.mark.parametrize("echo", [f"{QUESTION} ", f"{QUESTION} " * 3, f"{QUESTION[:-1].lower()} " * 3])
def test_an_echo_of_the_query_is_no_evidence(default, echo):
    best, *others = default.rank(QUESTION, [f"{BREAD} {echo}{BREAD}", echo * 10, TENANCY])
    assert best.index == 2 and max(hit.score for hit in others) < 0.5
    assert "landlord" not in next(hit.summary for hit in others if hit.index == 0)


def test_a_question_that_heads_its_answer_still_leads_to_it(default):
    faq = f"May I keep a cat?\nOnly with consent.\n\n{QUESTION}\nYou get the money back within 21 days of leaving."
    best = default.rank(QUESTION, [BREAD, PARKING, faq])[0]
    assert best.index == 2 and "21 days" in best.summary


def test_a_table_of_contents_does_not_hide_the_answer(default):
    others = "\n\n".join(f"## Clause {n}\n\nThe landlord may inspect flat {n}. {BREAD}" for n in range(40))
    faq = f"- {QUESTION}\n\n{others}\n\n## {QUESTION}\n\nYou get the money back within 21 days of leaving."
    assert "21 days" in default.rank(QUESTION, [faq])[0].summary


@settings(derandomize=True, deadline=None, max_examples=4)
@given(
    documents=st.permutations(
        [
            "This car costs very little, and is the most affordable vehicle on sale.",
            *(BREAD, PARKING, OWLS),
            "Die Katze schläft den ganzen Tag im Garten.",
            "Сегодня хорошая погода.",
            "今天天气很好。",
        ]
    )
)
def test_the_inputs_order_has_no_say_even_among_languages(default, documents):
    found = [(hit.document.text, hit.score, hit.quotes) for hit in default.rank("cheap automobile", documents)]
    assert found == [(h.document.text, h.score, h.quotes) for h in default.rank("cheap automobile", sorted(documents))]
    assert found[0][0].startswith("This car")


@pytest.mark.parametrize(
    ("query", "filler", "answer"),
    [
        ("长城有多长", "今天天气很好。", "长城全长两万多公里。"),
        ("Кто построил маяк", "Сегодня хорошая погода. ", "Этот маяк построил старый моряк."),
        ("Wer hat den Leuchtturm gebaut?", "Heute scheint die Sonne. ", "Ein alter Seemann errichtete den Leuchtturm."),
        ("Wer hat den Leuchtturm gebaut?", "Сегодня хорошая погода. ", "Этот маяк построил старый моряк."),
        ("من بنى المنارة؟", "الطقس جميل اليوم. ", "بنى بحار عجوز هذه المنارة."),
    ],
    ids=["chinese", "russian", "german", "german on russian", "arabic"],
)
def test_other_languages_are_read_and_quoted(default, query, filler, answer):
    best = default.rank(query, [OWLS, filler * 6, f"{filler * 3}{answer} {filler * 3}"])[0]
    assert best.index == 2 and answer in quoted(best) and len(best.quotes) <= 2


@pytest.mark.parametrize("clauses", [1, 12])
def test_a_strong_document_does_not_hide_anothers_answer_in_a_later_block(default, clauses):
    opening = (
        "This leaflet is about the deposit that a tenant pays to a landlord. A landlord may keep a deposit in a bank."
    )
    answer = "After you move out, the money is paid back within three weeks."
    leaflet = "\n\n".join([opening, *[f"{BREAD} {OWLS} {PARKING}"] * 2 * clauses, answer])
    alone, beside = (
        next(hit for hit in default.rank(QUESTION, [leaflet, other]) if hit.index == 0) for other in (BREAD, TENANCY)
    )
    assert answer in alone.summary and answer in beside.summary
    assert beside.score == pytest.approx(alone.score, abs=0.15)


def test_a_servers_warm_up_reaches_the_last_model(default):
    def down(lists):
        raise BackendError("the ranker is down")

    service = RerankService(replace(default, ranker=SimpleNamespace(rank=down, fingerprint="down")), ApiSettings())
    service.warm_up()
    assert service.failure == "the ranker is down"
