"""The first stage of `sumrank search`: the files with the passages that best match a query."""

import os
from collections.abc import Iterable
from contextlib import closing

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.progress import progress
from sumrank_jax.data.documents.folders import OnSkip, find_files
from sumrank_jax.data.records import Document
from sumrank_jax.data.search.index import FileIndex
from sumrank_jax.data.search.passages import PassageMatcher


def search_files(
    query: str, paths: Iterable[str | os.PathLike[str]], depth: int, on_skip: OnSkip, cache: bool = True
) -> list[Document]:
    """The best `depth` files. Files that share no word with the query are included only if all files fit in `depth`."""
    files, readable, matcher = find_files(paths, on_skip), [], PassageMatcher(query)
    with closing(FileIndex(cache)) as index:
        with progress("Reading", len(files), "file") as bar:
            for path in files:
                try:
                    matcher.add(index.terms(path))
                    readable.append(path)
                except (InputError, OSError) as error:
                    on_skip(error)
                bar.update()
        if not readable:
            raise InputError("there is no file that can be searched")
        scores = matcher.scores()
        best = (-scores).argsort(kind="stable")[:depth]
        return [index.document(readable[at]) for at in best if scores[at] or len(readable) <= depth]
