"""Write a collection in BEIR's layout."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from etils import epath

from sumrank_jax.data.formats.lines import write_jsonl, write_lines
from sumrank_jax.data.records import Document


def write_beir(
    folder: epath.PathLike,
    documents: Iterable[Document],
    queries: Mapping[str, str],
    relevant: Mapping[str, Mapping[str, str]],
    evidence: Sequence[Mapping[str, Any]] = (),
) -> None:
    """`relevant[split][query id]` is the id of the query's one relevant document."""
    folder = epath.Path(folder)
    write_jsonl(folder / "corpus.jsonl", ({"_id": d.id, "title": d.title, "text": d.text} for d in documents))
    write_jsonl(folder / "queries.jsonl", ({"_id": id, "text": text} for id, text in queries.items()))
    for split, pairs in relevant.items():
        rows = (f"{query}\t{document}\t1" for query, document in pairs.items())
        write_lines(folder / "qrels" / f"{split}.tsv", ["query-id\tcorpus-id\tscore", *rows])
    if evidence:
        write_jsonl(folder / "evidence.jsonl", evidence)
