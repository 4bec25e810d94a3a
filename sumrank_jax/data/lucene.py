"""Lucene indexes through Pyserini's Java classes. Its Python searcher would import torch and use the network."""

import os
import re
import subprocess
import sys
from collections.abc import Container, Mapping
from contextlib import redirect_stdout
from functools import cache
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from sumrank_jax.core.errors import InputError, RecipeError
from sumrank_jax.core.files import cache_folder, cached_folder
from sumrank_jax.core.locks import locked
from sumrank_jax.core.progress import progress
from sumrank_jax.data.corpus import Corpus
from sumrank_jax.data.records import Run

JAVA_VERSION = 21


def own_index(corpus: Corpus) -> Path:
    """An index of the corpus, built once and kept in the cache."""
    with locked(cache_folder() / "locks" / corpus.fingerprint, "indexing this corpus"):
        return Path(cached_folder(("lucene", corpus.fingerprint), lambda folder: _index(corpus, folder)))


def _index(corpus: Corpus, folder: Path) -> None:
    indexer_class = _java("io.anserini.index.SimpleIndexer")
    with progress("Indexing", None, "doc") as bar:
        indexer = indexer_class(str(folder), os.cpu_count() or 1)
        try:
            # A blank document makes the indexer drop its whole batch, and no query could find it anyway.
            for batch in batched((document for document in corpus if document.content.strip()), 1000):
                lines = [to_json({"id": each.id, "contents": each.content}, ensure_ascii=True) for each in batch]
                if indexer.addRawDocuments([line.decode() for line in lines]) != len(batch):
                    raise InputError(f"Lucene refused a document between {batch[0].id!r} and {batch[-1].id!r}")
                bar.update(len(batch))
        finally:
            indexer.close(False)


def prebuilt_index(name: str) -> Path:
    """Downloaded once, into Pyserini's cache."""
    check_installed()  # before tens of gigabytes are fetched
    try:
        from pyserini.util import download_prebuilt_index, get_cache_home  # the import fetches the list of indexes

        with locked(Path(get_cache_home(), ".download.lock"), "downloading an index"), redirect_stdout(sys.stderr):
            return Path(download_prebuilt_index(name))
    except (AssertionError, ImportError, OSError, ValueError) as error:
        raise InputError(f"{name}: not a folder, and Pyserini could not get an index of that name: {error}") from None


def lucene_search(
    index: Path, queries: Mapping[str, str], depth: int, k1: float, b: float, within: Container[str] | None = None
) -> Run:
    if not any(index.glob("segments_*")):
        raise InputError(f"{index}: not a Lucene index")
    searcher = _java("io.anserini.search.SimpleSearcher")(str(index))
    string = _java("java.lang.String")
    searcher.set_bm25(k1, b)

    def search(query: str) -> list[str]:
        wanted = depth
        while True:
            hits = [hit.docid for hit in searcher.search(string(query), wanted)]
            kept = [id for id in hits if within is None or id in within]
            if len(kept) >= depth or len(hits) < wanted:
                return kept[:depth]
            wanted *= 4

    from jnius import JavaException

    run = {}
    try:
        with progress("Searching", len(queries), "query") as bar:
            for id, query in queries.items():
                run[id] = search(query)
                bar.update()
    except JavaException as error:
        raise InputError(f"Lucene failed on query {id!r}: {error.innermessage}") from None
    finally:
        searcher.close()
    return run


def check_installed() -> None:
    """Check for Pyserini and a recent Java before loading it, since an old Java fails with a cryptic error."""
    if not (find_spec("pyserini") and find_spec("jnius_config")):
        raise RecipeError("Pyserini is not installed: add the `pyserini` extra, as docs/install.md shows")
    from jnius_config.env import get_java_setup

    try:
        banner = subprocess.run([get_java_setup().get_java(), "-version"], capture_output=True, text=True).stderr
    except Exception:  # pyjnius raises a bare Exception where there is no Java
        banner = ""
    version = re.search(r'version "(\d+)', banner)
    if not version or int(version[1]) < JAVA_VERSION:
        raise RecipeError(
            f"Pyserini needs Java {JAVA_VERSION} or later, and found {f'Java {version[1]}' if version else 'none'}: "
            f"install a JDK (`conda install -c conda-forge openjdk={JAVA_VERSION}`) and point JAVA_HOME at it"
        )


@cache
def _java(name: str) -> Any:
    return _start_java()(name)


@cache
def _start_java() -> Any:
    check_installed()
    import jnius_config

    if not jnius_config.vm_running:
        jnius_config.add_options("-Xrs")  # leaves Ctrl-C to Python
    from pyserini.pyclass import autoclass

    system = autoclass("java.lang.System")
    system.setOut(system.err)  # stdout is for results
    level = autoclass("org.apache.logging.log4j.Level")
    autoclass("org.apache.logging.log4j.core.config.Configurator").setAllLevels("", level.ERROR)
    return autoclass
