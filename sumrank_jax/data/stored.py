"""A dataclass's records as a TFDS dataset, in ArrayRecord files: no TensorFlow and no network."""

import dataclasses
import json
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import batched
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from etils import epath
from google.protobuf.json_format import ParseError

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import atomic_path, writable_cache

FORMAT_VERSION = 1

_MANIFEST = "sumrank.json"
_SPLIT = "train"
_RECORDS_PER_SHARD = 100_000


class Stored[T](Sequence[T]):
    """The records in the order written, read on demand. It can be pickled, and serves as a grain source."""

    def __init__(self, folder: epath.PathLike, record_type: type[T]) -> None:
        self._folder, self._record_type, self._fields = epath.Path(folder), record_type, _fields(record_type)
        manifest = _read_manifest(self._folder)
        if manifest is None:
            raise InputError(f"{folder}: not a stored dataset: it has no {_MANIFEST}")
        if manifest.get("layout") != _layout(record_type):
            raise InputError(f"{folder}: not {record_type.__name__} records in this version's format: make it again")
        self.fingerprint: str = manifest["fingerprint"]
        self._length: int = manifest["records"]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        at = range(self._length)[index]
        if isinstance(at, range):
            return [self[each] for each in at]
        try:
            example = self._source[at]
        except (OSError, RuntimeError, ValueError, ParseError) as error:
            raise _damaged(self._folder, str(error) or "its records can't be read") from error
        return self._record_type(**{name: field.decode(example[name]) for name, field in self._fields.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (str(self._folder), self._record_type)

    def __repr__(self) -> str:  # grain compares it when it restores a position
        return f"Stored({self._record_type.__name__}, {self.fingerprint})"

    @cached_property
    def _source(self) -> Any:
        import tensorflow_datasets as tfds

        return tfds.builder_from_directory(self._folder).as_data_source(_SPLIT)


def is_stored(folder: epath.PathLike) -> bool:
    return epath.Path(folder).is_dir() and (epath.Path(folder) / _MANIFEST).exists()


def read_records[T](folder: epath.PathLike, record_type: type[T]) -> Stored[T]:
    return Stored(folder, record_type)


def write_records[T](folder: epath.PathLike, record_type: type[T], records: Iterable[T], fingerprint: str) -> Stored[T]:
    """Store the records under `fingerprint`. `folder` must be new, empty, or a stored dataset, which is replaced."""
    folder = epath.Path(folder)
    if folder.exists() and not (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
        raise InputError(f"{folder} exists and holds more than a stored dataset: choose another folder")
    # Written locally first, since ArrayRecord's writer takes only local paths.
    with atomic_path(folder) as temporary, tempfile.TemporaryDirectory(dir=writable_cache()) as local:
        temporary.mkdir()
        count = _write_dataset(local, record_type, records)
        for path in epath.Path(local).iterdir():
            path.copy(temporary / path.name)
        manifest = {"layout": _layout(record_type), "fingerprint": fingerprint, "records": count}
        (temporary / _MANIFEST).write_text(json.dumps(manifest, indent=2))
        if folder.exists():
            folder.rmtree()
    return Stored(folder, record_type)


def ensure_records[T](
    folder: epath.PathLike, record_type: type[T], make: Callable[[], Iterable[T]], fingerprint: str
) -> Stored[T]:
    """The records in `folder` if they have this fingerprint. Otherwise they are replaced by those of `make()`."""
    manifest = _read_manifest(epath.Path(folder)) or {}
    if (manifest.get("layout"), manifest.get("fingerprint")) == (_layout(record_type), fingerprint):
        return Stored(folder, record_type)
    return write_records(folder, record_type, make(), fingerprint)


def _write_dataset(folder: str, record_type: type, records: Iterable[Any]) -> int:
    import tensorflow_datasets as tfds

    fields = _fields(record_type)
    identity = tfds.core.DatasetIdentity("records", tfds.core.Version(f"{FORMAT_VERSION}.0.0"), folder, __name__)
    features = tfds.features.FeaturesDict({name: field.feature() for name, field in fields.items()})
    info = tfds.core.DatasetInfo(builder=identity, features=features, disable_shuffling=True)
    writer = tfds.core.SequentialWriter(info, _RECORDS_PER_SHARD, file_format="array_record")
    writer.initialize_splits([_SPLIT])
    count = 0
    for batch in batched(records, 64):  # each call writes the metadata again
        examples = [{name: field.encode(getattr(record, name)) for name, field in fields.items()} for record in batch]
        writer.add_examples({_SPLIT: examples})
        count += len(batch)
    writer.close_all()
    return count


@dataclasses.dataclass(frozen=True)
class _Field:
    scalar: type  # str, int, bool or float
    container: type | None  # list or tuple, for a sequence

    def feature(self) -> Any:
        import tensorflow_datasets as tfds

        # A float is stored as its 64 bits in an int64, since TFDS would round it to float32.
        feature = tfds.features.Text() if self.scalar is str else np.bool_ if self.scalar is bool else np.int64
        return tfds.features.Sequence(feature) if self.container else feature

    def encode(self, value: Any) -> Any:
        if self.scalar is str:
            return list(value) if self.container else value
        array = np.asarray(value, self.scalar)
        return array.view(np.int64) if self.scalar is float else array

    def decode(self, value: Any) -> Any:
        values = value if self.container else [value]
        if self.scalar is str:
            items = [text.decode() for text in values]
        else:
            array = np.asarray(values, bool if self.scalar is bool else np.int64)
            items = (array.view(np.float64) if self.scalar is float else array).tolist()
        return self.container(items) if self.container else items[0]


def _fields(record_type: type) -> dict[str, _Field]:
    fields, hints = {}, get_type_hints(record_type)
    for field in dataclasses.fields(record_type):
        hint = getattr(hints[field.name], "__value__", hints[field.name])  # through a `type` alias
        container = {list: list, tuple: tuple, Sequence: tuple}.get(get_origin(hint))
        scalar, *others = {*get_args(hint)} - {...} if container else [hint]
        if others or scalar not in (str, int, bool, float):
            raise TypeError(f"{record_type.__name__}.{field.name}: {hint} can't be stored")
        fields[field.name] = _Field(scalar, container)
    return fields


def _layout(record_type: type) -> dict[str, Any]:
    fields = {
        name: field.scalar.__name__ + "[]" * bool(field.container) for name, field in _fields(record_type).items()
    }
    return {"version": FORMAT_VERSION, "fields": fields}


def _is_ours(path: epath.Path) -> bool:
    names = (_MANIFEST, "dataset_info.json", "features.json")
    return is_stored(path.parent) and (path.name in names or path.name.startswith(f"records-{_SPLIT}.array_record"))


def _read_manifest(folder: epath.Path) -> dict[str, Any] | None:
    try:
        return json.loads((folder / _MANIFEST).read_text()) if is_stored(folder) else None
    except ValueError as error:
        raise _damaged(folder, f"{_MANIFEST}: {error}") from None


def _damaged(folder: epath.Path, cause: str) -> InputError:
    return InputError(f"{folder}: the dataset is damaged, so delete the folder and make it again: {cause}")
