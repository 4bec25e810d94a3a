"""Run every system on every dataset, and write what was found."""

import gc
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import yaml
from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import write_text
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.progress import progress
from sumrank_jax.data.formats.trec import write_run
from sumrank_jax.data.metrics import evaluate
from sumrank_jax.experiments import formats, provenance, tables
from sumrank_jax.experiments.datasets import Dataset, open_dataset, sample
from sumrank_jax.experiments.plan import Plan, System
from sumrank_jax.experiments.report import report
from sumrank_jax.experiments.results import Findings, Result
from sumrank_jax.experiments.settings import ExperimentSettings
from sumrank_jax.experiments.trials import Outcome, Trial, Trials

_MARKER = ".sumrank-experiment"
_OUTPUTS = ("runs", "csv", "tables.md", "tables.tex", "report.html", "resolved.yaml")


def run_experiment(
    plan: Plan, output: epath.Path, work: epath.Path | None = None, announce: Callable[[str], None] = lambda _: None
) -> str:
    """Does whatever `work` doesn't hold yet, writes `output`, and gives the main tables as Markdown."""
    settings, systems, work = plan.settings, plan.systems(), work or output / "work"
    changes = plan.changes()
    _claim(output)
    depth = max(settings.depths)
    datasets = [open_dataset(name, each, depth, work / "first-stage") for name, each in settings.datasets.items()]
    folders, files = _file_names(settings.datasets), _file_names(system.name for system in systems)
    _clear(output)
    results, described = {}, {}
    for number, system in enumerate(systems, 1):
        announce(f"system {number} of {len(systems)}: {system.name}")
        trials = _load(system, work)
        described[system.name] = provenance.describe_system(system, trials)
        for dataset in datasets:
            result = results[system.name, dataset.name] = _run(settings, system, trials, dataset)
            write_run(
                output / "runs" / folders[dataset.name] / f"{files[system.name]}.run", result.run, files[system.name]
            )
        del trials
        gc.collect()  # the next system's models need the devices' memory
    findings = Findings(settings, systems, datasets, results)
    return _write(output, findings, changes, provenance.describe(plan, datasets, described))


def _load(system: System, work: epath.Path) -> Trials | None:
    if system.pipeline is None:
        return None
    pipeline = system.trained.train(system.pipeline, work / "training") if system.trained else system.pipeline
    return Trials(pipeline, work)


def _run(settings: ExperimentSettings, system: System, trials: Trials | None, dataset: Dataset) -> Result:
    run, outcomes = dataset.cut(system.depth), {}
    retrials: dict[Trial, dict[str, Outcome]] = {"repeat": {}, "shuffled": {}}
    if trials is not None:
        retried = set(sample([query for query in run if run[query]], settings.stability_queries))
        with progress(dataset.name, len(run), "query") as bar:
            for each in dataset:
                if documents := each.documents[: system.depth]:
                    outcome = outcomes[each.query_id] = trials.outcome(each.query, documents)
                    run[each.query_id] = [each.ids[position] for position in outcome.order]
                for trial in retrials if each.query_id in retried else ():
                    retrials[trial][each.query_id] = trials.outcome(each.query, documents, trial)
                bar.update()
    return Result(run, evaluate(dataset.qrels, run, settings.measures), outcomes, retrials)


def _write(output: epath.Path, findings: Findings, changes: Sequence[str], described: dict[str, Any]) -> str:
    quality = [tables.quality(findings, measure) for measure in dict.fromkeys(findings.settings.measures)]
    headline = [*quality, tables.recall(findings), tables.latency(findings), tables.differences(findings, changes)]
    details = [
        make(findings) for make in (tables.tokens, tables.rates, tables.stability, tables.evidence, tables.significance)
    ]
    every = [*headline, *details, tables.per_query(findings)]
    files = _file_names(table.name for table in every)
    for table in every:
        write_text(output / "csv" / f"{files[table.name]}.csv", formats.comma_separated(table))
    headline, details = ([table for table in group if table.rows] for group in (headline, details))
    title = f"# {formats.markdown_text(findings.settings.title)}\n"
    resolved = yaml.safe_dump(described, sort_keys=False, allow_unicode=True, width=120)
    write_text(output / "tables.md", "\n".join([title, *map(formats.markdown, headline + details)]))
    write_text(output / "tables.tex", "\n".join(map(formats.latex, headline + details)))
    write_text(output / "resolved.yaml", resolved)
    write_text(output / "report.html", report(findings, headline, details, resolved))
    return "\n".join([title, *map(formats.markdown, headline)])


def _claim(output: epath.Path) -> None:
    """An experiment replaces only what an experiment wrote."""
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file, and an experiment's output is a folder")
    if not (output / _MARKER).exists():
        if taken := [name for name in _OUTPUTS if (output / name).exists()]:
            raise InputError(f"{output} has a {taken[0]} that no experiment wrote: choose another folder")
        write_text(output / _MARKER, "")


def _clear(output: epath.Path) -> None:
    """An earlier recipe's outputs must not stand beside this one's. The work folder can give them again."""
    for path in (output / name for name in _OUTPUTS):
        if path.is_dir():
            for file in [*path.glob("*/*.run"), *path.glob("*.csv")]:
                file.unlink()
        else:
            path.unlink(missing_ok=True)


def _file_names(names: Iterable[str]) -> dict[str, str]:
    """Safe ones, which differ even where a disk ignores case."""
    short = {name: re.sub(r"[^A-Za-z0-9@]+", "-", name).strip("-")[:100] for name in names}
    counts = Counter(["", *map(str.lower, short.values())])
    return {
        name: file if counts[file.lower()] == 1 else f"{file}_{fingerprint(name)[:8]}" for name, file in short.items()
    }
