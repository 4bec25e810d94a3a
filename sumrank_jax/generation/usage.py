"""The tokens that servers have counted for this process, which is what a hosted API bills."""

import threading
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Usage:
    replies: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0  # including reasoning tokens
    uncounted: int = 0  # replies for which the server gave no count

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __str__(self) -> str:
        text = f"{self.prompt_tokens:,} prompt and {self.completion_tokens:,} completion tokens"
        text += f" in {self.replies:,} {'reply' if self.replies == 1 else 'replies'}"
        return f"{text}, of which {self.uncounted:,} had no count" if self.uncounted else text


_totals: dict[str, Usage] = {}
_lock = threading.Lock()


def record(model: str, usage: Usage) -> None:
    with _lock:
        _totals[model] = _totals.get(model, Usage()) + usage


def totals() -> dict[str, Usage]:
    """By the model's name."""
    with _lock:
        return dict(_totals)
