"""Documents from files and folders of text."""

import io
import os
from collections.abc import Callable, Iterable, Iterator

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.formats.lines import open_bytes
from sumrank_jax.data.records import Document


class TextFiles:
    """A document's id is its path. A named file that can't be read is an error; one found in a folder is skipped."""

    def __init__(self, paths: Iterable[str], max_characters: int, on_skip: Callable[[Exception], None]) -> None:
        self._named, self._max_characters, self._on_skip = list(paths), max_characters, on_skip

    def __iter__(self) -> Iterator[Document]:
        named = {os.path.realpath(path) for path in self._named}
        seen = set()
        for path in self._paths():
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                try:
                    yield self.read(path)
                except (InputError, OSError) as error:
                    if real in named:
                        raise
                    self._on_skip(error)

    def read(self, path: str) -> Document:
        with open_bytes(path) as file, io.TextIOWrapper(file, "utf-8-sig", "replace") as stream:
            text = stream.read(4096)  # enough to turn away most binary files unread
            if "\0" not in text:
                text += stream.read(self._max_characters)
        if "\0" in text:
            raise InputError(f"{path}: not UTF-8 text")
        if len(text) > self._max_characters:
            raise InputError(f"{path}: longer than the limit of {self._max_characters:,} characters")
        return Document(path, text)

    def _paths(self) -> Iterator[str]:
        for named in self._named:
            if not os.path.isdir(named):
                yield named
                continue
            for folder, folders, files in os.walk(named, onerror=self._on_skip):
                folders[:] = _visible(folders)
                yield from filter(os.path.isfile, (os.path.join(folder, name) for name in _visible(files)))


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))
