"""Progress bars on stderr, which show only on a terminal or in a notebook, and only once work has proved long."""

from tqdm.auto import tqdm


def progress(description: str, total: int | None, unit: str, done: int = 0) -> tqdm:
    return tqdm(desc=description, total=total, unit=unit, initial=done, delay=2, leave=False, disable=None)
