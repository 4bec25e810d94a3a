"""First-stage retrieval. Each kind returns a Run with every query of the collection, in the collection's order."""

from collections.abc import Container
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data import bm25, lucene
from sumrank_jax.data.blocks import K1, B
from sumrank_jax.data.collection import Collection
from sumrank_jax.data.formats.trec import read_run
from sumrank_jax.data.query_ids import match_queries
from sumrank_jax.data.records import Run


class _Bm25(Settings):
    k1: float = Field(default=K1, ge=0)
    b: float = Field(default=B, ge=0, le=1)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self)


class Bm25sSettings(_Bm25):
    kind: Literal["bm25s"] = "bm25s"

    def retrieve(self, collection: Collection, depth: int, within: Container[str] | None = None) -> Run:
        documents = (document for document in collection.corpus if within is None or document.id in within)
        return bm25.bm25_search(documents, collection.queries, depth, self.k1, self.b)


class PyseriniSettings(_Bm25):
    kind: Literal["pyserini"] = "pyserini"
    # An index's folder, a prebuilt index's name, or "own" to build one. That is the default, except for MS MARCO.
    index: str | None = None

    @property
    def fingerprint(self) -> str:
        # Lucene gives each commit a random id, which it writes to this file.
        commits = sorted(Path(self.index).glob("segments_*")) if self.index else []
        return fingerprint(self, [commit.read_bytes().hex() for commit in commits])

    def retrieve(self, collection: Collection, depth: int, within: Container[str] | None = None) -> Run:
        name = self.index or collection.prebuilt_index or "own"
        if name == "own":
            index = lucene.own_index(collection.corpus)
        else:
            index = Path(name) if Path(name).is_dir() else lucene.prebuilt_index(name)
        return lucene.lucene_search(index, collection.queries, depth, self.k1, self.b, within)


class RunFileSettings(Settings):
    kind: Literal["run"] = "run"
    path: str

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.kind, read_run(self.path))

    def retrieve(self, collection: Collection, depth: int, within: Container[str] | None = None) -> Run:
        run = match_queries(read_run(self.path), collection.queries, self.path)
        if run.keys().isdisjoint(collection.queries):
            raise InputError(
                f"{self.path} has none of the queries of {collection.name}: is the split right? "
                f"Its first is {next(iter(run), None)!r}, and the collection's {next(iter(collection.queries), None)!r}"
            )
        return {
            query: [id for id in run.get(query, ()) if within is None or id in within][:depth]
            for query in collection.queries
        }


type FirstStage = Annotated[Bm25sSettings | PyseriniSettings | RunFileSettings, Field(discriminator="kind")]
