"""Show a stage's progress, and record its metrics and sample summaries."""

import contextlib
import json
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from tensorboardX import SummaryWriter
from tqdm.auto import tqdm

from sumrank_jax.core.files import write_text

_SHOWN = ("loss", "reward", "dev_ndcg")
_SECONDS_BETWEEN_WRITES = 10


class Monitor:
    """Takes over from step `done`: what a lost run recorded after that is dropped."""

    def __init__(self, folder: epath.Path, done: int, steps: int) -> None:
        self._paths = folder / "metrics.jsonl", folder / "samples.jsonl"
        self._metrics, self._samples = (
            [line for line in path.read_text().splitlines() if json.loads(line)["step"] <= done]
            if path.exists()
            else []
            for path in self._paths
        )
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=done + 1)
        pause = 0.1 if sys.stderr.isatty() else 30  # a batch job's log gets progress too
        self._bar = tqdm(desc=folder.name, total=steps, initial=done, unit="step", mininterval=pause)
        self._shown: dict[str, float] = {}
        self._written = time.monotonic()

    def record(self, step: int, metrics: Mapping[str, float], samples: Sequence[Mapping[str, Any]]) -> None:
        self._metrics.append(json.dumps({"step": step, **metrics}))
        self._samples += [json.dumps({"step": step, **sample}) for sample in samples]
        for name, value in metrics.items():
            self._board.add_scalar(name, value, step)
        self._shown |= {name: metrics[name] for name in _SHOWN if name in metrics}
        self._bar.set_postfix(self._shown, refresh=False)
        self._bar.update()
        if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        """Whole files, since a bucket can't append."""
        for path, lines in zip(self._paths, (self._metrics, self._samples), strict=True):
            if lines:
                write_text(path, "".join(f"{line}\n" for line in lines))
        self._written = time.monotonic()

    def close(self) -> None:
        self._bar.close()
        self._board.close()
        with contextlib.suppress(OSError):  # a full disk has been reported already
            self.flush()
