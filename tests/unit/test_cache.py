"""What is only a cache is made again when it is damaged, and done without when it can't be written."""

import errno
import hashlib
import os
import shutil
from pathlib import Path

import pytest

from sumrank_jax.core import files
from sumrank_jax.core.files import cached_folder, writable_cache
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.model import hub
from sumrank_jax.model.tokenizer import Tokenizer
from tests.plain import CHECKPOINTS

DAMAGE = {
    "empty": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-3]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "garbage": lambda file: file.write_bytes(b"\xff" * file.stat().st_size),
    "gone": Path.unlink,
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUMRANK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *arguments, **options: CHECKPOINTS / "qwen2")
    return tmp_path / "cache"


def use_every_kind_of_entry():
    """A download's list of files, a digest and a folder."""
    folder = hub.locate("maker/model")
    digest = hashlib.sha256((CHECKPOINTS / "qwen2/model.safetensors").read_bytes()).hexdigest()
    assert hub.content_fingerprint([folder / "model.safetensors"]) == fingerprint([digest])
    tokenizer = Tokenizer.load("random:tiny")
    assert tokenizer.stop_ids == {256, 258} and hub.read_json(tokenizer.folder, "config.json")["random_seed"] == 0


def write(folder):
    folder.mkdir()
    (folder / "file").write_text("made")


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_damaged_entry_is_made_again(cache, damage):
    use_every_kind_of_entry()
    entries = [file for file in cache.rglob("*") if file.is_file()]
    assert {file.relative_to(cache).parts[0] for file in entries} == {"models", "digests", "folders"}
    for file in sorted(entries, reverse=True):  # a folder's list of contents comes last
        DAMAGE[damage](file)
        use_every_kind_of_entry()


def test_a_folder_is_made_once_and_again_if_it_was_emptied():
    folder = cached_folder("key", write)
    assert cached_folder("key", pytest.fail) == folder
    shutil.rmtree(folder)
    folder.mkdir()
    assert (cached_folder("key", write) / "file").read_text() == "made"


def test_a_cache_that_cannot_be_created_is_done_without_and_said_once(cache, caplog):
    cache.write_text("a file, where even root can make no folder")
    use_every_kind_of_entry()
    assert cached_folder("key", write) == cached_folder("key", pytest.fail)
    assert writable_cache().is_dir() and caplog.text.count("can't be written") == 1


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EACCES])
def test_a_cache_that_refuses_writes_still_gives_what_it_holds(cache, monkeypatch, code):
    held, atomic_path = cached_folder("held", write), files.atomic_path

    def refusing(path):
        if Path(path).is_relative_to(cache):
            raise OSError(code, os.strerror(code))
        return atomic_path(path)

    monkeypatch.setattr(files, "atomic_path", refusing)
    use_every_kind_of_entry()
    assert cached_folder("held", pytest.fail) == held


def test_a_failure_that_is_not_the_cache_s_is_raised(caplog):
    def download(folder):
        raise ConnectionResetError(errno.ECONNRESET, "reset")

    with pytest.raises(ConnectionResetError):
        cached_folder("key", download)
    assert not caplog.text
