"""One reader for each public set, from the files that its authors publish."""

import csv
import hashlib
import io
import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from pathlib import PurePosixPath

from sumrank_jax.data.public.annotated import AnnotatedDocument, AnnotatedQuery, single_spaced

_SQUAD_ARTICLES = 44  # how many are taken, from the start of the training file
_TRIAL_QUESTION = "How did {Intervention} affect {Outcome}, compared with {Comparator}?"


def fairytaleqa(archive: bytes) -> Iterator[AnnotatedDocument]:
    files = _unpack(archive, "data-by-train-split/*/*/*.csv")
    for path in files:
        if path.match("section-stories/*/*-story.csv"):
            id, split, sections = path.name.removesuffix("-story.csv"), path.parent.name, _rows(files[path])
            text, spans = _join([single_spaced(row["text"]) for row in sections], "\n\n")
            by_name = {row["section"]: span for row, span in zip(sections, spans, strict=True)}
            queries = [
                AnnotatedQuery(
                    row["question"],
                    split,
                    [by_name[name] for name in map(str.strip, row["cor_section"].split(",")) if name in by_name],
                    row["answer1"],
                )
                for row in _rows(files[path.parents[2] / "questions" / split / f"{id}-questions.csv"])
            ]
            yield AnnotatedDocument(id, id.replace("-", " "), text, queries)


def qmsum(archive: bytes) -> Iterator[AnnotatedDocument]:
    for path, content in _unpack(archive, "data/*/*/*.json").items():
        if path.parts[-3] != "ALL" and path.parent.name != "all":  # those folders repeat the others
            meeting = json.loads(content)
            turns = [f"{turn['speaker']}: {single_spaced(turn['content'])}" for turn in meeting["meeting_transcripts"]]
            text, spans = _join(turns, "\n")
            queries = [
                AnnotatedQuery(
                    each["query"],
                    path.parent.name,
                    [
                        (spans[int(first)][0], spans[: int(last) + 1][-1][1])
                        for first, last in each["relevant_text_span"]
                    ],
                )
                for each in meeting["specific_query_list"]
            ]
            yield AnnotatedDocument(path.stem, "", text, queries)


def squad(content: bytes) -> Iterator[AnnotatedDocument]:
    """Each article is its paragraphs joined, and a question's evidence is its paragraph."""
    for article in json.loads(content)["data"][:_SQUAD_ARTICLES]:
        id, paragraphs = article["title"], article["paragraphs"]
        text, spans = _join([single_spaced(paragraph["context"]) for paragraph in paragraphs], "\n\n")
        queries = [
            AnnotatedQuery(each["question"], "train", [span], each["answers"][0]["text"])
            for paragraph, span in zip(paragraphs, spans, strict=True)
            for each in paragraph["qas"]
        ]
        yield AnnotatedDocument(id, id.replace("_", " "), text, queries)


def evidence_inference(archive: bytes) -> Iterator[AnnotatedDocument]:
    """The trial reports annotated for version 2.0, with the evidence that the set's verifiers accepted."""
    wanted = ("annotations/*.csv", "annotations/splits/*_article_ids.txt", "annotations/txt_files/*.txt")
    files = {path.name: content for path, content in _unpack(archive, *wanted).items()}
    splits = {
        article: name.split("_")[-3]
        for name, content in files.items()
        if name.endswith("_article_ids.txt")
        for article in content.decode().split()
    }
    prompts = {row["PromptID"]: row for row in _rows(files["prompts_merged.csv"])}
    marked = defaultdict[str, dict[str, list[dict[str, str]]]](lambda: defaultdict(list))  # article -> prompt -> rows
    for row in _rows(files["v2_annotations.csv"]):
        if row["Valid Label"] == row["Valid Reasoning"] == "True" and row["Label"] != "invalid prompt":
            marked[row["PMCID"]][row["PromptID"]].append(row)
    for article in marked.keys() & splits.keys():
        text, queries = files[f"PMC{article}.txt"].decode(), []
        for id, rows in marked[article].items():
            spans = {span for row in rows if (span := _locate(row["Annotations"], text, row["Evidence Start"]))}
            fields = {
                key: prompts.get(id, {}).get(key, "").strip() for key in ("Intervention", "Outcome", "Comparator")
            }
            if spans and all(fields.values()):
                queries.append(AnnotatedQuery(_TRIAL_QUESTION.format(**fields), splits[article], sorted(spans)))
        yield AnnotatedDocument(f"PMC{article}", "", text, queries)


def wice(archive: bytes) -> Iterator[AnnotatedDocument]:
    """Claims from Wikipedia, and the web pages that they cite. A page that supports no claim is kept as a negative."""
    files = {path.name: content for path, content in _unpack(archive, "data/entailment_retrieval/claim/*").items()}
    pages = defaultdict[str, list[AnnotatedQuery]](list)
    for split in ("train", "dev", "test"):
        for claim in map(json.loads, files[f"{split}.jsonl"].splitlines()):
            text, spans = _join(claim["evidence"], "\n")
            queries = pages[text]
            supporting = sorted(set(chain(*claim["supporting_sentences"])))  # each inner list is one valid answer
            if supporting and claim["label"] != "not_supported":
                queries.append(AnnotatedQuery(claim["claim"], split, [spans[index] for index in supporting]))
    for text, queries in pages.items():
        yield AnnotatedDocument(hashlib.sha256(text.encode()).hexdigest()[:10], "", text, queries)  # pages have no id


def _unpack(archive: bytes, *patterns: str) -> dict[PurePosixPath, bytes]:
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r|*") as members:
        return {
            path: file.read()
            for member in members
            if any(map((path := PurePosixPath(member.name)).match, patterns)) and (file := members.extractfile(member))
        }


def _rows(content: bytes) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def _join(parts: Sequence[str], separator: str) -> tuple[str, list[tuple[int, int]]]:
    """The joined text, and each part's span in it."""
    starts = accumulate((len(part) + len(separator) for part in parts), initial=0)
    return separator.join(parts), [(start, start + len(part)) for start, part in zip(starts, parts, strict=False)]


def _locate(quote: str, text: str, offset: str) -> tuple[int, int] | None:
    """The quote's span in the text. Some quotes have no usable offset, so it only chooses among repeats."""
    if not (quote := quote.strip()):
        return None
    start = text.find(quote, int(offset) if offset.isdecimal() else 0)
    if start < 0:
        start = text.rfind(quote)
    return (start, start + len(quote)) if start >= 0 else None
