"""Each query with its candidate documents, which is all that reranking needs: no Java and no corpus."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.progress import progress
from sumrank_jax.data.catalogue import is_known
from sumrank_jax.data.collection import BUILT_IN, Collection, open_collection
from sumrank_jax.data.first_stage import FirstStage
from sumrank_jax.data.formats.trec import read_qrels
from sumrank_jax.data.records import Document, Qrels, Run
from sumrank_jax.data.stored import Stored, ensure_records, is_stored, read_records


@dataclass(frozen=True)
class Candidates:
    query_id: str
    query: str
    ids: tuple[str, ...]  # best first
    titles: tuple[str, ...]
    texts: tuple[str, ...]
    metadata: tuple[str, ...]  # as JSON
    judged_ids: tuple[str, ...]  # all of the query's judgments, whether retrieved or not
    grades: tuple[int, ...]

    @property
    def documents(self) -> list[Document]:
        return list(map(Document, self.ids, self.texts, self.titles, map(json.loads, self.metadata)))

    @property
    def judgments(self) -> dict[str, int]:
        return dict(zip(self.judged_ids, self.grades, strict=True))


class RunCandidates(Sequence[Candidates]):
    """A run's candidates, whose documents are read from the corpus on demand."""

    def __init__(self, collection: Collection, run: Run) -> None:
        self._collection, self._lists = collection, list(run.items())

    def __len__(self) -> int:
        return len(self._lists)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return RunCandidates(self._collection, dict(self._lists[index]))
        query_id, ids = self._lists[index]
        try:
            documents = self._collection.documents(ids)
        except InputError as error:
            raise InputError(f"{error} (among the first stage's candidates for query {query_id!r})") from None
        judgments = self._collection.qrels.get(query_id, {})
        return Candidates(
            query_id,
            self._collection.queries[query_id],
            tuple(ids),
            tuple(document.title for document in documents),
            tuple(document.text for document in documents),
            tuple(json.dumps(document.metadata) for document in documents),
            tuple(judgments),
            tuple(judgments.values()),
        )


def prepare_candidates(
    folder: epath.PathLike, collection: Collection, first_stage: FirstStage, depth: int
) -> Stored[Candidates]:
    """Retrieve and store the candidates, unless `folder` already has them for the same content and settings."""

    def retrieve() -> Iterator[Candidates]:
        candidates = RunCandidates(collection, first_stage.retrieve(collection, depth))
        with progress("Storing", len(candidates), "query") as bar:
            for each in candidates:
                yield each
                bar.update()

    made_by = fingerprint(collection.fingerprint, first_stage.fingerprint, depth)
    return ensure_records(folder, Candidates, retrieve, made_by)


def read_candidates(folder: epath.PathLike) -> Stored[Candidates]:
    return read_records(folder, Candidates)


def read_judgments(name: epath.PathLike, split: str | None = None) -> Qrels:
    """From a qrels file, from prepared candidates, or from anything that `open_collection` opens."""
    path = epath.Path(name)
    if is_stored(path):
        return {each.query_id: each.judgments for each in read_candidates(path) if each.judged_ids}
    if path.is_dir() or (not path.exists() and (name in BUILT_IN or is_known(str(name)))):
        return open_collection(name, split).qrels
    return read_qrels(name)
