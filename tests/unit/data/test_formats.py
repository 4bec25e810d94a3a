import gzip
import json
import os
import random
import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.formats import lines
from sumrank_jax.data.formats.lines import read_jsonl, read_lines, write_jsonl, write_lines
from sumrank_jax.data.formats.rank_llm import read_requests
from sumrank_jax.data.formats.trec import read_qrels, read_run, read_topics, write_run
from sumrank_jax.data.records import Document

SAVED_AS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n"),
    "no last break": lambda text: text.rstrip("\n"),
    "spaces": lambda text: text.replace("\t", "  "),
    "trailing tabs": lambda text: text.replace("\n", "\t\n"),
    "joined files": lambda text: text.replace("\n", "\n\ufeff"),
}
RUN = {"1": ["b", "é"], "2": ["007"]}
QRELS = {"1": {"b": 2, "é": 0}, "2": {"007": -1}}
TOPICS = {"1": "what is a café", "2": "why"}
SAMPLES = [
    (read_run, "1\tQ0\té\t2\t-1e-3\tx\n2\tQ0\t007\t1\t9\tx\n1\tQ0\tb\t1\t0.5\tx\n", RUN),
    (read_run, "qid\tQ0\tdocid\trank\tscore\ttag\n1\t0\tb\t0\t2\tx\n1\t0\té\t0\t1\tx\n2\t0\t007\t0\t1\tx\n", RUN),
    (read_run, "1\té\t10\n1\tb\t9\n2\t007\t1\n", RUN),
    (read_qrels, "# judged in 2019\n1\t0\tb\t2\n1\tQ0\té\t0\n2\t0\t007\t-1\n1\t0\tb\t2\n", QRELS),
    (read_qrels, "query-id\tcorpus-id\tscore\n1\tb\t2.0\n1\té\t0\n2\t007\t-1\n", QRELS),
    (read_qrels, "1\tb\t2\n1\té\t0\n2\t007\t-1\n", QRELS),
    (read_topics, "1\twhat is a café\n2\twhy\n", TOPICS),
    (read_topics, "qid\tquery\n1\twhat is a café\n2\twhy\n", TOPICS),
    (read_topics, '{"_id": 1, "text": "what is a café"}\n{"qid": 2.0, "query": "why"}\n', TOPICS),
    (
        read_topics,
        "<top>\n<num> Number: 1\n<title> what is\na café\n<desc> Description:\nmore\n</top>\n"
        "<top>\n<num>2</num><title>why</title>\n</top>\n",
        TOPICS,
    ),
]


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_files_as_people_save_them_read_alike(tmp_path, saved_as):
    for read, text, expected in SAMPLES:
        data = SAVED_AS[saved_as](text).encode()
        (tmp_path / "plain").write_bytes(data)
        (tmp_path / "packed.gz").write_bytes(gzip.compress(data))
        assert read(tmp_path / "plain") == read(tmp_path / "packed.gz") == expected


@pytest.mark.parametrize(
    ("read", "data", "message"),
    [
        (read_run, b"", "file: the file is empty"),
        (read_run, b"1 0 a 1\n", "file:1: expected `query q0 document rank score tag`.*found 4 columns"),
        (read_run, b"1 Q0 a 1 2 x\n\n1 Q0 b 2 1\n", "file:3: .*found 5 columns"),
        (read_run, b"1 Q0 a 1 2 x\n1 Q0 a 2 1 x\n", "file:2: document 'a' is listed twice for query '1'"),
        (read_run, b"1 Q0 a 1 nan x\n", "file:1: expected a number as the score, found 'nan'"),
        (read_run, b"1 a 0.93\n", "file:1: expected a whole number as the rank"),
        (read_run, b"query-id\tcorpus-id\tscore\n1\ta\t1\n", "file:1: expected a number as the rank"),
        (read_qrels, b"1 0 a high\n", "file:1: expected a number as the grade"),
        (read_qrels, b"1 0 a 0.5\n", "file:1: a grade is a whole number"),
        (read_qrels, b"1 0 a 99999999999\n", "file:1: a grade is a whole number up to"),
        (read_qrels, b"1 0 a 1\n1 0 a 2\n", "file:2: document 'a' has the grades 1 and 2"),
        (read_qrels, b"corpus-id\tquery-id\tscore\na\t1\t1\n", "file:1: expected a number"),
        (read_topics, b"1\tfine\n2\tcaf\xe9\n", "file:2: not UTF-8"),
        (read_topics, "1\tfine\n".encode("utf-16"), "file:1: not UTF-8"),
        (read_topics, b"1\tone\n1\ttwo\n", "file:2: query '1' is listed twice"),
        (read_qrels, b"query-id\tcorpus-id\tscore\n", "file: the file has only a header"),
        (read_topics, b"1\tone\nstray words\n", "file:2: expected a query's id, a tab"),
        (read_topics, b"1,what is it\n", "file:1: expected a query's id, a tab"),
        (read_topics, b"1\tone\tdescription\n", "file:1: expected a query's id, a tab"),
        (read_topics, b"1\tone\n2\n", "file:2: query '2' has no text"),
        (read_topics, b'{"_id": "1", "text": "a"}\n{"_id": "2", "te', "file:2: Invalid JSON"),
        (read_topics, b'{"_id": null, "text": "a"}\n', "file:1: _id: an id is"),
        (read_topics, b"<top>\n<num> 1\n</top>\n", "file:1: a topic needs"),
    ],
)
def test_a_fault_names_its_file_and_line(tmp_path, read, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "file")


@pytest.mark.parametrize(
    "data", [gzip.compress(b"1\tone\n" * 999)[:-9], b"1\tnot packed\n"], ids=["cut short", "not packed"]
)
def test_damaged_gzip_is_refused(tmp_path, data):
    (tmp_path / "file.gz").write_bytes(data)
    with pytest.raises(InputError, match="damaged gzip"):
        read_topics(tmp_path / "file.gz")


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 10)
    (tmp_path / "file").write_text("short\n" + "x" * 50)
    with pytest.raises(InputError, match="file:2: the line is longer"):
        list(read_lines(tmp_path / "file"))


def test_beir_ids_may_hold_spaces_and_quotes(tmp_path):
    (tmp_path / "test.tsv").write_text('query-id\tcorpus-id\tscore\nq 1\tNew York\t1\nq 1\t"""Heroes"""\t1\n')
    assert read_qrels(tmp_path / "test.tsv") == {"q 1": {"New York": 1, '"Heroes"': 1}}


def test_topics_lose_a_spreadsheets_quotes_and_keep_their_own(tmp_path):
    (tmp_path / "topics").write_text('"a"\t"the ""best"" pie"\nb\t"new york" or "paris"\n')
    assert read_topics(tmp_path / "topics") == {"a": 'the "best" pie', "b": '"new york" or "paris"'}


def test_runs_survive_a_round_trip(tmp_path):
    generator = random.Random(0)
    run = {f"q{n}": [f"d{id}" for id in generator.sample(range(999), generator.randint(1, 40))] for n in range(20)}
    for name in ("out.run", "out.run.gz"):
        write_run(tmp_path / name, run, tag="two words")
        assert read_run(tmp_path / name) == run


def test_jsonl_survives_a_round_trip_as_a_dataclass(tmp_path):
    @dataclass
    class Row:
        text: str
        count: int

    write_jsonl(tmp_path / "rows.jsonl.gz", [{"text": "a\u2028b\r\n中", "count": 1}, {"text": "c"}])
    rows = read_jsonl(tmp_path / "rows.jsonl.gz", Row)
    assert next(rows) == Row("a\u2028b\r\n中", 1)
    with pytest.raises(InputError, match=r"rows.jsonl.gz:2: count: Field required"):
        next(rows)


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(InputError, match="'two words' can't be written"):
        write_run(tmp_path / "out", {"1": ["fine"], "2": ["two words"]})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


def test_links_and_pipes_are_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    write_lines(tmp_path / "link", ["a"])
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_text() == "a\n"
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write_lines, args=(tmp_path / "pipe", ["b"]), daemon=True).start()
    assert (tmp_path / "pipe").read_text() == "b\n"


def test_requests_keep_what_they_came_with(tmp_path):
    candidates = [
        {"docid": 7, "score": 2.0, "doc": {"title": "T", "segment": "one"}, "extra": [1]},
        {"docid": "x", "score": 1.0, "doc": {"contents": "two"}},
        {"docid": "y", "doc": "three"},
    ]
    fields = {"query": {"qid": 3, "text": "why"}, "candidates": candidates}
    write_jsonl(tmp_path / "in.jsonl", [fields])
    (request,) = read_requests(tmp_path / "in.jsonl")
    assert request.documents == [Document("7", "one", "T"), Document("x", "two"), Document("y", "three")]
    assert request.answer([(2, 0.5, "a"), (0, 0.5, "b")]) == fields | {
        "candidates": [
            candidates[2] | {"score": 0.5, "summary": "a"},
            candidates[0] | {"score": 0.5 - 1e-6, "summary": "b"},
            candidates[1] | {"score": 0.0},
        ]
    }


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ([{"docid": 7, "doc": "a"}, {"docid": "7", "doc": "b"}], ":1: document '7' is listed twice"),
        ([{"docid": 7, "doc": {"url": "a"}}], ":1: candidates.0.doc.text: Field required"),
    ],
)
def test_a_bad_request_is_named(tmp_path, candidates, message):
    (tmp_path / "in.jsonl").write_text(json.dumps({"query": {"text": "why"}, "candidates": candidates}))
    with pytest.raises(InputError, match=message):
        list(read_requests(tmp_path / "in.jsonl"))


def test_stdout_that_is_a_file_is_appended_to(tmp_path):
    (tmp_path / "all.run").write_text("earlier\n")
    program = "from sumrank_jax.data.formats.lines import write_lines; write_lines('/dev/stdout', ['later'])"
    with (tmp_path / "all.run").open("a") as output:
        subprocess.run([sys.executable, "-c", program], stdout=output, check=True)
    assert (tmp_path / "all.run").read_text() == "earlier\nlater\n"
