"""FairytaleQA and QMSum as BEIR folders, made from their authors' repositories at fixed commits.

A query's one relevant document is the one that it was written about, and evidence.jsonl has where the sets' annotators
found its answer. A query that was asked of several documents is left out.
"""

import csv
import io
import json
import tarfile
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path, PurePosixPath

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import cached_folder
from sumrank_jax.data.formats.lines import write_jsonl, write_lines

type Files = dict[PurePosixPath, bytes]


@dataclass(frozen=True)
class _Text:
    id: str
    title: str
    split: str
    parts: Sequence[str]  # sections or turns
    separator: str
    queries: Sequence[tuple[str, Sequence[tuple[int, int]]]]  # each with the first and last part of its evidence

    def offsets(self, first: int, last: int) -> dict[str, int]:
        start = len(self.separator.join([*self.parts[:first], ""]))
        return {"start": start, "end": len(self.separator.join(self.parts[: last + 1]))}


@dataclass(frozen=True)
class PublicSet:
    url: str  # of an archive of the repository
    read: Callable[[Files], Iterable[_Text]]

    def folder(self) -> epath.Path:
        return cached_folder(self.url, lambda folder: _write(sorted(self.read(self._download()), key=_by_id), folder))

    def _download(self) -> Files:
        try:
            with (
                urllib.request.urlopen(self.url, timeout=60) as reply,
                tarfile.open(fileobj=reply, mode="r|*") as archive,
            ):
                return {
                    PurePosixPath(each.name): file.read() for each in archive if (file := archive.extractfile(each))
                }
        except (OSError, HTTPException, tarfile.TarError) as error:
            raise InputError(f"downloading {self.url} failed: {error}") from None


def _fairy_tales(files: Files) -> Iterator[_Text]:
    def rows(path: PurePosixPath) -> list[dict[str, str]]:
        return list(csv.DictReader(io.StringIO(files[path].decode("utf-8-sig"), newline="")))

    for path in files:
        if path.match("data-by-train-split/section-stories/*/*-story.csv"):
            id, split, sections = path.name.removesuffix("-story.csv"), path.parent.name, rows(path)
            places = {row["section"]: place for place, row in enumerate(sections)}
            queries = [
                (
                    row["question"],
                    [(places[n],) * 2 for n in map(str.strip, row["cor_section"].split(",")) if n in places],
                )
                for row in rows(path.parents[2] / "questions" / split / f"{id}-questions.csv")
            ]
            yield _Text(id, id.replace("-", " "), split, [_tidy(row["text"]) for row in sections], "\n\n", queries)


def _meetings(files: Files) -> Iterator[_Text]:
    for path, content in files.items():
        if path.match("data/*/*/*.json") and path.parts[-3] != "ALL" and path.parent.name != "all":  # copies
            meeting = json.loads(content)
            turns = [f"{turn['speaker']}: {_tidy(turn['content'])}" for turn in meeting["meeting_transcripts"]]
            queries = [
                (each["query"], [(int(first), int(last)) for first, last in each["relevant_text_span"]])
                for each in meeting["specific_query_list"]
            ]
            yield _Text(path.stem, "", path.parent.name, turns, "\n", queries)


def _tidy(text: str) -> str:
    return " ".join(text.split())


def _by_id(text: _Text) -> str:
    return text.id


def _write(texts: Sequence[_Text], folder: Path) -> None:
    askers: dict[str, dict[str, int]] = defaultdict(dict)  # for each query, its first place in each text that has it
    for text in texts:
        for number, (query, _) in enumerate(text.queries):
            askers[_tidy(query).casefold()].setdefault(text.id, number)
    queries, evidence, qrels = [], [], defaultdict(list)
    for text in texts:
        for number, (query, spans) in enumerate(text.queries):
            if askers[_tidy(query).casefold()] == {text.id: number}:
                queries.append({"_id": (id := f"{text.id}-q{number}"), "text": _tidy(query)})
                evidence += [{"query-id": id, "corpus-id": text.id, **text.offsets(*span)} for span in spans]
                qrels["dev" if text.split == "val" else text.split].append(f"{id}\t{text.id}\t1")
    write_jsonl(
        folder / "corpus.jsonl", ({"_id": t.id, "title": t.title, "text": t.separator.join(t.parts)} for t in texts)
    )
    write_jsonl(folder / "queries.jsonl", queries)
    write_jsonl(folder / "evidence.jsonl", evidence)
    for split, lines in qrels.items():
        write_lines(folder / "qrels" / f"{split}.tsv", ["query-id\tcorpus-id\tscore", *lines])


_ARCHIVE = "https://github.com/{}/archive/{}.tar.gz"
PUBLIC_SETS = {
    "fairytaleqa": PublicSet(
        _ARCHIVE.format("uci-soe/FairytaleQAData", "a24ddc17364666b7c13a425b9970c87368b03417"), _fairy_tales
    ),
    "qmsum": PublicSet(_ARCHIVE.format("Yale-LILY/QMSum", "83d7768c1f2b4dfeb091385d3dc7e239b8e5bb7e"), _meetings),
}
