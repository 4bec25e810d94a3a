import dataclasses
import hashlib
import io
import json
import tarfile
from pathlib import Path

import pytest

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.collection import open_collection
from sumrank_jax.data.evidence import Annotation, read_annotations
from sumrank_jax.data.public import PUBLIC_SETS

REFERENCE = Path(__file__).parents[3] / "shared/data"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUMRANK_CACHE", str(tmp_path / "cache"))


def folder_from(name, archive, **changes):
    return dataclasses.replace(PUBLIC_SETS[name], url=archive.resolve().as_uri(), **changes).folder()


def test_an_archive_becomes_a_beir_folder(tmp_path):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        for meeting in ("M1", "M2"):
            turns = [{"speaker": "A", "content": "Hi ."}, {"speaker": "B", "content": f"This  is {meeting} ."}]
            queries = [
                {"query": text, "relevant_text_span": [["1", "1"]]} for text in ("Asked of both?", f"{meeting}?")
            ]
            (tmp_path / "m.json").write_text(json.dumps({"meeting_transcripts": turns, "specific_query_list": queries}))
            for folder in ("Academic/val", "Academic/all", "ALL/val"):
                archive.add(tmp_path / "m.json", f"QMSum-83d7/data/{folder}/{meeting}.json")
    folder = folder_from("qmsum", tmp_path / "a.tar.gz")
    collection, [(start, end)] = open_collection(folder, "dev"), read_annotations(folder)["M2-q1", "M2"].spans
    assert collection.queries == {"M1-q1": "M1?", "M2-q1": "M2?"}
    assert collection.documents(["M2"])[0].text[start:end] == "B: This is M2 ."


def test_paragraphs_become_an_article_unless_the_file_has_changed(tmp_path):
    paragraphs = [
        {"context": f"Part {n}.", "qas": [{"question": f"Which is {n}?", "answers": [{"text": str(n)}]}]}
        for n in (1, 2)
    ]
    file = tmp_path / "train.json"
    file.write_text(json.dumps({"data": [{"title": "Two_parts", "paragraphs": paragraphs}]}))
    with pytest.raises(InputError, match="has changed"):
        folder_from("squad", file)
    folder = folder_from("squad", file, sha256=hashlib.sha256(file.read_bytes()).hexdigest())
    [article] = open_collection(folder, "train").corpus
    assert article.content == "Two parts\nPart 1.\n\nPart 2."
    assert read_annotations(folder)["Two_parts-q1", "Two_parts"] == Annotation([(9, 16)], ["2"])


def archive_of(tmp_path, files):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"repository-0123/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return tmp_path / "a.tar.gz"


def marked(folder, split):
    """Each query's text, and the spans of its evidence."""
    collection, annotations = open_collection(folder, split), read_annotations(folder)
    return {
        text: [collection.documents([document])[0].text[slice(*span)] for span in annotations[id, document].spans]
        for id, text in collection.queries.items()
        for document in collection.qrels[id]
    }


def test_trials_keep_the_evidence_that_was_verified_and_can_be_found(tmp_path):
    report = "TITLE: \nTea ± milk\n\nPain fell.\nSleep\n7 h\nPain fell."
    prompts = """PromptID,PMCID,Outcome,Intervention,Comparator
1,11,pain ,tea,"water, cold"
2,11,sleep,tea,water
3,11,rejected,tea,water
4,11,unquoted,tea,water
5,11,no comparator,tea,
6,22,mood,rest,work
7,22,invalid,rest,work
"""
    annotations = f"""UserID,PromptID,PMCID,Valid Label,Valid Reasoning,Label,Annotations,Label Code,In Abstract,\
Evidence Start,Evidence End
0,1,11,True,True,significantly decreased,Pain fell.,-1,UNK,{report.rindex("Pain")},{len(report)}
3,1,11,True,True,significantly decreased,Pain fell.,-1,UNK,{report.rindex("Pain")},{len(report)}
0,2,11,True,True,no significant difference,"Sleep\n7 h\n",0,UNK,-1,-1
0,3,11,True,False,no significant difference,Tea,0,UNK,8,11
1,3,11,False,True,no significant difference,Tea,0,UNK,8,11
0,4,11,True,True,no significant difference,Not in the report.,0,UNK,8,26
1,4,11,True,True,no significant difference,,0,UNK,,
0,5,11,True,True,no significant difference,Tea,0,UNK,8,11
0,6,22,True,True,significantly increased,Mood rose.,1,UNK,3,13
0,7,22,True,True,invalid prompt,Mood rose.,0,UNK,0,10
"""
    files = {
        "prompts_merged.csv": prompts,
        "v2_annotations.csv": annotations,
        "txt_files/PMC11.txt": report,
        "txt_files/PMC22.txt": "Mood rose.",
        "txt_files/PMC33.txt": "Not annotated.",
        "splits/train_article_ids.txt": "11\n33",
        "splits/ev2_validation_article_ids.txt": "22",
    }
    folder = folder_from("trials", archive_of(tmp_path, {f"annotations/{name}": files[name] for name in files}))
    assert marked(folder, "train") == {
        "How did tea affect pain, compared with water, cold?": ["Pain fell."],
        "How did tea affect sleep, compared with water?": ["Sleep\n7 h"],
    }
    assert marked(folder, "dev") == {"How did rest affect mood, compared with work?": ["Mood rose."]}
    assert read_annotations(folder)["PMC11-q0", "PMC11"].spans == [(report.rindex("Pain"), len(report))]
    assert [each.id for each in open_collection(folder, "dev").corpus] == ["PMC11", "PMC22"]


def test_wice_has_each_cited_page_once_and_only_the_claims_that_it_supports(tmp_path):
    def line(claim, label, supporting, page):
        return json.dumps({"label": label, "supporting_sentences": supporting, "claim": claim, "evidence": page}) + "\n"

    bees, owls = ["# Bees", "They dance in a café.", "They sting.", "They sleep."], ["Owls hunt."]
    files = {
        "claim/train.jsonl": line("Bees dance and sleep.", "supported", [[1, 3], [0, 1]], bees)
        + line("Cats swim.", "not_supported", [[0]], ["Cats purr."]),
        "claim/dev.jsonl": line("Bees sting twice.", "partially_supported", [[2]], bees),
        "claim/test.jsonl": line("Owls hunt.", "supported", [[0]], owls) + line("Owls sing.", "supported", [[]], owls),
        "subclaim/train.jsonl": line("Bees dance.", "supported", [[1]], bees),
    }
    archive = archive_of(tmp_path, {f"data/entailment_retrieval/{name}": files[name] for name in files})
    folder = folder_from("wice", archive)
    assert marked(folder, "train") == {"Bees dance and sleep.": [bees[0], bees[1], bees[3]]}
    assert marked(folder, "dev") == {"Bees sting twice.": ["They sting."]}
    assert marked(folder, "test") == {"Owls hunt.": owls}
    assert sorted(each.text for each in open_collection(folder).corpus) == ["\n".join(bees), "Cats purr.", *owls]


@pytest.mark.parametrize(("name", "missing"), [("trials", "prompts_merged.csv"), ("wice", "train.jsonl")])
def test_an_archive_without_the_expected_files_is_refused(tmp_path, name, missing):
    with pytest.raises(InputError, match=f"it has no '{missing}'"):
        folder_from(name, archive_of(tmp_path, {"README.md": ""}))


def test_a_failed_download_is_named(tmp_path):
    with pytest.raises(InputError, match=r"downloading .*missing\.tar\.gz failed"):
        folder_from("qmsum", tmp_path / "missing.tar.gz")


@pytest.mark.skipif(not REFERENCE.exists(), reason="needs a copy of the authors' repositories")
@pytest.mark.parametrize("name", ["fairytaleqa", "qmsum"])
def test_the_real_sets_equal_an_independent_conversion(name):
    folder = folder_from(name, REFERENCE / name / "upstream.tar.xz")
    for split in ("train", "dev", "test"):
        ours, theirs = open_collection(folder, split), open_collection(REFERENCE / name, split)
        assert (ours.queries, ours.qrels) == (theirs.queries, theirs.qrels)
    assert {each.id: each.content for each in ours.corpus} == {each.id: each.content for each in theirs.corpus}
    assert read_annotations(folder) == read_annotations(REFERENCE / name)
