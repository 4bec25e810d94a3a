"""Public collections with marked evidence, downloaded from their authors at fixed versions and kept as BEIR folders."""

import hashlib
import tarfile
import urllib.request
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http.client import HTTPException

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import cached_folder
from sumrank_jax.data.public import upstream
from sumrank_jax.data.public.annotated import AnnotatedDocument, write_folder

_FORMAT_VERSION = 2  # of the cached folders


@dataclass(frozen=True)
class PublicSet:
    url: str
    read: Callable[[bytes], Iterable[AnnotatedDocument]]
    sha256: str | None = None  # needed only where the URL names no commit

    def folder(self) -> epath.Path:
        return cached_folder((self.url, _FORMAT_VERSION), lambda folder: write_folder(self._download(), folder))

    def _download(self) -> list[AnnotatedDocument]:
        try:
            with urllib.request.urlopen(self.url, timeout=60) as reply:
                content = reply.read()
            if self.sha256 not in (None, hashlib.sha256(content).hexdigest()):
                raise InputError(f"{self.url} has changed: its SHA-256 is no longer {self.sha256}")
            return sorted(self.read(content), key=lambda document: document.id)
        except (OSError, HTTPException, tarfile.TarError) as error:
            raise InputError(f"downloading {self.url} failed: {error}") from None
        except KeyError as missing:
            raise InputError(f"{self.url} is not laid out as expected: it has no {missing}") from None


def _github(repository: str, commit: str) -> str:
    return f"https://github.com/{repository}/archive/{commit}.tar.gz"


PUBLIC_SETS = {
    "fairytaleqa": PublicSet(
        _github("uci-soe/FairytaleQAData", "a24ddc17364666b7c13a425b9970c87368b03417"), upstream.fairytaleqa
    ),
    "qmsum": PublicSet(_github("Yale-LILY/QMSum", "83d7768c1f2b4dfeb091385d3dc7e239b8e5bb7e"), upstream.qmsum),
    "squad": PublicSet(
        "https://rajpurkar.github.io/SQuAD-explorer/dataset/train-v1.1.json",
        upstream.squad,
        "3527663986b8295af4f7fcdff1ba1ff3f72d07d61a20f487cb238a6ef92fd955",
    ),
    "trials": PublicSet(
        _github("jayded/evidence-inference", "b9831b6c59b52ac2d277f757d413ececf0949a8d"), upstream.evidence_inference
    ),
    "wice": PublicSet(_github("ryokamoi/wice", "ddeb6c183665e2a20c5f03c5aa07f03888b9870f"), upstream.wice),
}
