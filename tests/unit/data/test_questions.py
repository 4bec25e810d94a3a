import pytest

from sumrank_jax.data.languages import is_foreign
from sumrank_jax.data.questions import PART_WORDS, Echoes, blanked, query_parts

STORY = "We moved in last spring and the garden was in a poor state. " * 20
QUESTION = "How long may a landlord keep a deposit?"


@pytest.mark.parametrize(
    ("query", "asked"),
    [
        (STORY + QUESTION, QUESTION),
        (f"{QUESTION} {STORY}", QUESTION),
        (f"{STORY}{QUESTION} {STORY}", QUESTION),
        (f"{STORY}and then the {QUESTION}", QUESTION),
        (f"{STORY}I need to know whether he may keep it all. Thanks.", "I need to know whether he may keep it all."),
        (f"{STORY}The landlord kept my deposit. Can he do that?", "The landlord kept my deposit. Can he do that?"),
        (f"Are you well? {STORY}Is the cat fed? {STORY}{QUESTION}", QUESTION),
        (f"{STORY}In all, what did the Doctor Who club owe me?", "In all, what did the Doctor Who club owe me?"),
    ],
    ids=range(8),
)
def test_a_long_querys_request_has_the_highest_prior_wherever_it_is(query, asked):
    priors = {part.text: part.prior for part in query_parts(query)}
    assert priors[asked] == max(priors.values()) > min(priors.values())


def test_a_long_statement_is_read_whole_in_equal_parts():
    query = " ".join(f"The court found fact {number} to be proved." for number in range(50))
    parts = query_parts(query)
    assert " ".join(part.text for part in parts) == query
    assert all(part.prior == 0 and len(part.text.split()) <= PART_WORDS for part in parts)


@pytest.mark.parametrize(
    ("query", "text", "left"),
    [
        (QUESTION, f"Knead it. {QUESTION} Bake it.", "Knead it. Bake it."),
        (QUESTION, f"Knead it. {QUESTION.upper()[:-1]} Bake it.", "Knead it. Bake it."),
        (QUESTION, "Knead it.\nhow long may a\nlandlord keep a deposit\nBake it.", "Knead it. Bake it."),
        ("cheap car", "Knead cheap car cheap car cheap car well.", "Knead well."),
        ("cheap car", "Cheap car. Knead it. Cheap car. Cheap car.", "Knead it."),
        ("why do we fly", "Knead why do we fly and why do we fly it, why do we fly well.", "Knead and it, well."),
        *(
            (query, f"Read about {query} here. The {query} page is short, and has {query} examples.", None)
            for query in ("WHERE clause", "CAN bus", "May 2024", "how to fly a kite", "Who Framed Roger Rabbit")
        ),
        ("do while loop", "do while loop\nIt runs at least once.", None),
        ("Boston Tea Party", "Boston Tea Party\nBoston Tea Party was a protest.", None),
        ("cheap car", "Cheap car\nIt costs little.", None),
        ("cheap car", "A cheap car costs little. Cheap cars rust. Buy a cheap car.", None),
        ("how to fly", "This page shows how to fly a kite.", None),
        ("The vote is on Monday.", "The vote is on Monday.", None),
        ("长城有多长\uff1f", "长城有多长\uff1f今天很好。", "今天很好。"),
    ],
)
def test_an_echo_is_the_query_alone_and_not_a_sentence_about_it(query, text, left):
    assert blanked(text, Echoes(query).find(text)).split() == (left or text).split()


@pytest.mark.parametrize(
    "text", ["kubectl rollout undo", "parse json config", "cheap automobile", "def load(p): return json.loads(p)", "42"]
)
def test_short_and_technical_text_is_not_foreign(text):
    assert not is_foreign(text, 0.5)


@pytest.mark.parametrize("text", ["Il fait beau.", "Die Katze sitzt im Garten.", "Кот", "长城", "مرحبا"])
def test_other_languages_are_foreign(text):
    assert is_foreign(text, 0.5)
