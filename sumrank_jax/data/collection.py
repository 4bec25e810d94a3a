"""Queries, judgments and documents, from a BEIR folder or from ir_datasets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data.catalogue import NAMES, CatalogueDataset
from sumrank_jax.data.corpus import Corpus, FileCorpus
from sumrank_jax.data.formats.topics import read_topics
from sumrank_jax.data.formats.trec import read_qrels
from sumrank_jax.data.public import PUBLIC_SETS
from sumrank_jax.data.query_ids import match_queries
from sumrank_jax.data.records import Document, Qrels
from sumrank_jax.data.toy import rumours_folder, toy_folder

BUILT_IN = {"toy": toy_folder, "toy-rumours": rumours_folder}
BUILT_IN |= {name: public.folder for name, public in PUBLIC_SETS.items()}

_SUFFIXES = [f"{kind}{packing}" for kind in (".jsonl", ".tsv", ".csv", ".json", ".txt") for packing in ("", ".gz")]


@dataclass(frozen=True)
class Collection:
    name: str
    queries: dict[str, str] = field(repr=False)  # id -> text
    qrels: Qrels = field(repr=False)
    corpus: Corpus = field(repr=False)  # iterate over it to stream every document
    prebuilt_index: str | None = None  # Pyserini's name for its index of this corpus
    folder: epath.Path | None = None  # if it is in BEIR's layout

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(list(self.queries.items()), self.qrels, self.corpus.fingerprint)

    def documents(self, ids: Sequence[str]) -> list[Document]:
        found = self.corpus.find(ids)
        for id in ids:
            if id not in found:
                raise InputError(f"{self.name} has no document {id!r}")
        return [found[id] for id in ids]

    def subset(self, query_ids: Iterable[str]) -> "Collection":
        """The same corpus with only these queries, in this order."""
        queries = {id: self.queries[id] for id in query_ids}
        return replace(self, queries=queries, qrels={id: self.qrels[id] for id in queries if id in self.qrels})


def open_collection(name: epath.PathLike, split: str | None = None, topics: epath.PathLike | None = None) -> Collection:
    """`name` is a folder, one of BUILT_IN or `catalogue.NAMES`, or an ir_datasets id.

    A folder's split is "test" by default, and has the queries that it judges; a folder without qrels has them all.
    A `topics` file takes the place of the collection's queries, and has no judgments.
    """
    return _open(name, split, read_topics(topics) if topics else None)


def open_documents(name: epath.PathLike) -> Collection:
    """A collection's documents, whichever splits it has, with no queries."""
    return _open(name, None, {})


def _open(name: epath.PathLike, split: str | None, given: dict[str, str] | None) -> Collection:
    folder = epath.Path(name)
    if str(name) in BUILT_IN and not (folder.is_dir() and _find(folder, "corpus")):
        folder = BUILT_IN[str(name)]()
    if folder.is_dir() and (corpus := _find(folder, "corpus")):
        queries, qrels = _read_split(folder, split) if given is None else (given, {})
        return Collection(str(name), queries, qrels, FileCorpus(corpus), folder=folder)
    if given is not None and str(name) in NAMES:  # every split has the same documents
        split = split or next(iter(NAMES[str(name)]))
    try:
        dataset = CatalogueDataset(str(name), split)
    except InputError:
        if folder.exists():
            raise InputError(f"{name}: expected a folder with corpus.jsonl and queries.jsonl in it") from None
        raise
    queries, qrels = (dataset.queries(), dataset.qrels()) if given is None else (given, {})
    return Collection(str(name), queries, qrels, dataset, dataset.prebuilt_index)


def qrels_files(folder: epath.Path) -> dict[str, epath.Path]:
    """Each split of a BEIR folder, and its judgments' file."""
    return _files(folder / "qrels")


def _read_split(folder: epath.Path, split: str | None) -> tuple[dict[str, str], Qrels]:
    if not (queries_path := _find(folder, "queries")):
        raise InputError(f"{folder}: the folder has no queries.jsonl")
    queries, splits = read_topics(queries_path), qrels_files(folder)
    if split is None and not splits:
        return queries, {}
    if not (qrels_path := splits.get((split := split or "test").lower())):
        raise InputError(f"{folder} has no split {split!r}: its qrels folder has {', '.join(sorted(splits)) or 'none'}")
    qrels = read_qrels(qrels_path)
    queries = match_queries(queries, qrels, queries_path)  # a run then has the ids that any evaluator expects
    for id in qrels:
        if id not in queries:
            raise InputError(f"{qrels_path}: query {id!r} is not in {queries_path}")
    return {id: text for id, text in queries.items() if id in qrels}, qrels


def _find(folder: epath.Path, stem: str) -> epath.Path | None:
    return _files(folder).get(stem)


def _files(folder: epath.Path) -> dict[str, epath.Path]:
    """The folder's data files by lower-case stem. If two have one stem, the earlier of _SUFFIXES wins."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return {
        path.name.lower().removesuffix(suffix): path
        for suffix in reversed(_SUFFIXES)
        for path in paths
        if path.name.lower().endswith(suffix) and not path.name.startswith(".")
    }
