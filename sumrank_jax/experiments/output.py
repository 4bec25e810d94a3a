"""An experiment's output folder: its runs, tables and report."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import yaml
from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import write_text
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.experiments import formats, runtime_tables, tables
from sumrank_jax.experiments.answer import answer
from sumrank_jax.experiments.report import report
from sumrank_jax.experiments.results import Findings

_MARKER = ".sumrank-experiment"
_OUTPUTS = ("runs", "csv", "tables.md", "tables.tex", "report.html", "resolved.yaml")
_DETAILS = (
    tables.significance, tables.seeds, tables.filters, tables.evidence,
    runtime_tables.tokens, runtime_tables.rates, runtime_tables.stability,
)  # fmt: skip


def write(output: epath.Path, findings: Findings, changes: Sequence[str], described: dict[str, Any]) -> str:
    """Write all outputs. Returns the answer and the main tables as Markdown."""
    headline = [tables.quality(findings, measure) for measure in dict.fromkeys(findings.settings.measures)]
    headline += [tables.summaries(findings), tables.recall(findings), runtime_tables.latency(findings)]
    headline.append(tables.differences(findings, changes))
    details = [make(findings) for make in _DETAILS]
    every = [*headline, *details, tables.pairs(findings), runtime_tables.per_query(findings)]
    files = file_names(table.name for table in every)
    for table in every:
        write_text(output / "csv" / f"{files[table.name]}.csv", formats.comma_separated(table))
    headline, details = ([table for table in group if table.rows] for group in (headline, details))
    sentences, cautions = answer(findings), [caution for dataset in findings.datasets for caution in dataset.cautions]
    opening = [f"{formats.markdown_text(text)}\n" for text in (findings.settings.title, " ".join(sentences), *cautions)]
    main = "# " + "\n".join([*opening, *map(formats.markdown, headline)])
    resolved = yaml.safe_dump(described, sort_keys=False, allow_unicode=True, width=120)
    write_text(output / "tables.md", "\n".join([main, *map(formats.markdown, details)]))
    write_text(output / "tables.tex", "\n".join(map(formats.latex, headline + details)))
    write_text(output / "resolved.yaml", resolved)
    write_text(output / "report.html", report(findings, sentences, cautions, headline, details, resolved))
    return main


def claim(output: epath.Path) -> None:
    """Mark the folder as an experiment's. Refuse it if other files would be overwritten."""
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file, and an experiment's output is a folder")
    if not (output / _MARKER).exists():
        if taken := [name for name in _OUTPUTS if (output / name).exists()]:
            raise InputError(f"{output} has a {taken[0]} that no experiment wrote: choose another folder")
        write_text(output / _MARKER, "")


def clear(output: epath.Path) -> None:
    """Delete earlier outputs, so that they don't mix with this run's. They can be rebuilt from the work folder."""
    for path in (output / name for name in _OUTPUTS):
        if path.is_dir():
            for file in [*path.glob("*/*.run"), *path.glob("*.csv")]:
                file.unlink()
        else:
            path.unlink(missing_ok=True)


def file_names(names: Iterable[str]) -> dict[str, str]:
    """Safe file names, which are distinct even on a case-insensitive disk."""
    short = {name: re.sub(r"[^A-Za-z0-9@]+", "-", name).strip("-")[:100] for name in names}
    counts = Counter(["", *map(str.lower, short.values())])
    return {
        name: file if counts[file.lower()] == 1 else f"{file}_{fingerprint(name)[:8]}" for name, file in short.items()
    }
