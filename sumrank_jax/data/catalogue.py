"""Datasets from ir_datasets, which downloads and verifies them, and short names for those that the paper uses."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.locks import locked
from sumrank_jax.data.records import Document, Qrels

NAMES = {  # name -> split -> ir_datasets id
    "dl19": {"test": "msmarco-document/trec-dl-2019/judged"},
    "dl20": {"test": "msmarco-document/trec-dl-2020/judged"},
    "dl21": {"test": "msmarco-document-v2/trec-dl-2021/judged"},
    "dl22": {"test": "msmarco-document-v2/trec-dl-2022/judged"},
    "dl23": {"test": "msmarco-document-v2/trec-dl-2023/judged"},
    "msmarco": {"train": "msmarco-document/train", "dev": "msmarco-document/dev"},
}
_PREBUILT_INDEXES = {"msmarco-document": "msmarco-v1-doc", "msmarco-document-v2": "msmarco-v2-doc"}


class CatalogueDataset:
    """A Corpus, with the queries and judgments that come with it."""

    def __init__(self, name: str, split: str | None) -> None:
        import ir_datasets

        self.id = _dataset_id(name, split)
        try:
            self._dataset = ir_datasets.load(self.id)
        except KeyError:
            raise InputError(
                f"{self.id}: not a path that exists, an ir_datasets id or one of {', '.join(NAMES)}"
            ) from None
        if not self._dataset.has_docs():
            raise InputError(f"{self.id}: the dataset has no documents")
        self._corpus_id = ir_datasets.docs_parent_id(self.id)
        self._store: Any = None
        self.prebuilt_index = _PREBUILT_INDEXES.get(self._corpus_id)

    def queries(self) -> dict[str, str]:
        if not self._dataset.has_queries():
            raise InputError(f"{self.id}: the dataset has no queries: name one of its splits")
        with self._reading():
            return {query.query_id: query.default_text().strip() for query in self._dataset.queries_iter()}

    def qrels(self) -> Qrels:
        qrels: Qrels = {}
        with self._reading():
            for qrel in self._dataset.qrels_iter() if self._dataset.has_qrels() else ():
                qrels.setdefault(qrel.query_id, {})[qrel.doc_id] = qrel.relevance
        return qrels

    @property
    def fingerprint(self) -> str:
        """The id identifies the content, since ir_datasets verifies each download's checksum."""
        return fingerprint("ir_datasets", self._corpus_id)

    def __iter__(self) -> Iterator[Document]:
        with self._reading():
            yield from map(_document, self._dataset.docs_iter())

    def find(self, ids: Iterable[str]) -> dict[str, Document]:
        with self._reading():
            self._store = self._store or self._dataset.docs_store()
            return {record.doc_id: _document(record) for record in self._store.get_many_iter(list(ids))}

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Hold a lock: any read may download files or build a store, and ir_datasets doesn't lock its folder."""
        import ir_datasets

        name = self.id.partition("/")[0]
        try:
            with locked(ir_datasets.util.home_path() / f".{name}.lock", f"fetching or reading {name}"):
                yield
        except (OSError, RuntimeError, ValueError) as error:  # a failed download, a full disk, a missing licence
            raise InputError(f"{self.id}: ir_datasets could not get it: {error}") from error


def is_known(name: str) -> bool:
    import ir_datasets

    return name in NAMES or name in set(ir_datasets.registry)


def _dataset_id(name: str, split: str | None) -> str:
    if name not in NAMES:
        return name if split is None or name.endswith(f"/{split}") else f"{name}/{split}"
    if (split := split or "test") not in NAMES[name]:
        raise InputError(f"{name} has no split {split!r}: choose from {', '.join(NAMES[name])}")
    return NAMES[name][split]


def _document(record: Any) -> Document:
    for field in ("text", "body"):
        if isinstance(text := getattr(record, field, None), str):
            return Document(record.doc_id, text, getattr(record, "title", None) or "")
    return Document(record.doc_id, record.default_text())
