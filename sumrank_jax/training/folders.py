"""Where each stage's work is stored, and whether the current settings and code are those that made it."""

import json
import logging
from dataclasses import dataclass
from typing import Any

from etils import epath

from sumrank_jax.core.code import changed_files, folder_for
from sumrank_jax.core.errors import InputError, TrainingError
from sumrank_jax.core.files import write_text
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data.stored import is_stored
from sumrank_jax.model.checkpoint import latest_checkpoint
from sumrank_jax.training import hosts
from sumrank_jax.training.plan import Planned
from sumrank_jax.training.queries import LABELS_FILE

_KEEP = "or pass --keep to use it as it is"


@dataclass(frozen=True)
class Folders:
    """One run's folder. A stage that was made by different code is refused, unless `keep` is set."""

    output: epath.Path
    keep: bool = False

    def of(self, stage: Planned) -> epath.Path:
        return self.output / stage.name

    def check_code(self, stage: Planned) -> None:
        record = self._record(stage)
        if self.keep or not (record and self._begun(stage) and (files := changed_files(record["code"], stage.code))):
            return
        cause, keys = f"by other code ({', '.join(files)})", self._changed_settings(stage)
        if keys and not stage.trains:  # changed settings explain the changed code, and the dataset will be remade
            return
        if keys:
            cause = f"with another recipe ({', '.join(keys)}), and {cause}"
        raise TrainingError(
            f"{self.of(stage)} was made {cause}: choose another --output, delete that folder to redo it, {_KEEP}"
        )

    def check_current(self, stage: Planned) -> None:
        """Raise unless the stage is finished and matches the recipe, so that a later stage can read it."""
        remedy = f"run `sumrank train {stage.name}` first, or `train all`"
        if not self._finished(stage):
            raise InputError(f"{self.of(stage)} isn't finished: {remedy}")
        self.check_code(stage)
        if not self.keep and (keys := [key for key in self._changed_settings(stage) if key != "dev"]):
            raise InputError(f"{self.of(stage)} was made with other settings ({', '.join(keys)}): {remedy}, {_KEEP}")

    def begin(self, stage: Planned) -> None:
        record = self._record(stage)
        if not self._begun(stage):
            self._write(stage, {"code": stage.code, "settings": stage.settings})
        elif record or self.keep or not self._finished(stage):
            self._write(stage, (record or {}) | {"code": stage.code})
        else:
            logging.getLogger(__name__).warning(
                f"{self.of(stage)} has no record of the code that made it, so an edit of that code goes unnoticed: "
                "pass --keep once to record today's"
            )

    def end(self, stage: Planned) -> None:
        if record := self._record(stage):
            self._write(stage, record | {"settings": stage.settings})

    def _changed_settings(self, stage: Planned) -> list[str]:
        return changed_files((self._record(stage) or {}).get("settings", stage.settings), dict(stage.settings))

    def _begun(self, stage: Planned) -> bool:
        return hosts.on_leader(lambda: bool(latest_checkpoint(self.of(stage)))) or self._finished(stage)

    def _finished(self, stage: Planned) -> bool:
        def finished(folder: epath.Path) -> bool:
            if last := latest_checkpoint(folder):
                return last.progress["step"] == last.progress["steps"]
            return is_stored(folder) or (folder / LABELS_FILE).exists()

        return hosts.on_leader(lambda: finished(self.of(stage)))

    def _record(self, stage: Planned) -> dict[str, Any] | None:
        def read(path: epath.Path) -> Any:
            try:
                return json.loads(path.read_text()) if path.exists() else None
            except ValueError as error:
                raise InputError(f"{path} is damaged ({error}): delete it") from None

        return hosts.on_leader(lambda: read(self._path(stage)))

    def _write(self, stage: Planned, record: dict[str, Any]) -> None:
        if record != self._record(stage):
            hosts.on_leader(lambda: write_text(self._path(stage), json.dumps(record, indent=2)))

    def _path(self, stage: Planned) -> epath.Path:
        return self.output / "made-by" / f"{stage.name}.json"


class SharedFolders(Folders):
    """An experiment's runs. Folders are named by a stage's settings and code, so runs share their equal stages."""

    def of(self, stage: Planned) -> epath.Path:
        folder = self.output / f"{stage.name}-{fingerprint(stage.settings)[:12]}"
        return hosts.on_leader(lambda: folder_for(folder, stage.code, self.keep)) / stage.name

    def begin(self, stage: Planned) -> None:
        """Nothing to record: the folder's name already identifies the settings and code."""
