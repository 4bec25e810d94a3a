"""Run every system on every dataset, and write what was found. Several hosts split the queries."""

import gc
from collections.abc import Callable
from functools import partial

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.formats.trec import write_run
from sumrank_jax.data.metrics import evaluate
from sumrank_jax.experiments import provenance
from sumrank_jax.experiments.datasets import Dataset, open_dataset
from sumrank_jax.experiments.output import claim, clear, file_names, write
from sumrank_jax.experiments.parts import Work
from sumrank_jax.experiments.plan import Plan, System
from sumrank_jax.experiments.reranked import rerank
from sumrank_jax.experiments.results import Findings, Result
from sumrank_jax.experiments.settings import ExperimentSettings
from sumrank_jax.experiments.system_runner import SystemRunner
from sumrank_jax.training import hosts


def run_experiment(
    plan: Plan,
    output: epath.Path,
    work: epath.Path | None = None,
    announce: Callable[[str], None] = lambda _: None,
    keep: bool = False,
) -> str:
    """Run whatever isn't yet stored in `work`, and write `output`. Returns the answer and the main tables as Markdown.

    With `keep`, stored work is used although the code that made it has changed.
    """
    settings, systems, stored = plan.settings, plan.systems(), Work(work or output / "work", keep)
    changes, commits = plan.changes(), provenance.commits()
    hosts.on_leader(partial(claim, output))
    datasets = []
    for name, each in settings.datasets.items():
        opening = partial(open_dataset, name, each, max(settings.depths), stored.folder / "first-stage")
        datasets.append(_same_on_all_hosts(f"dataset {name!r}", opening))
        for caution in datasets[-1].cautions:
            announce(caution)
    folders, files = file_names(settings.datasets), file_names(system.name for system in systems)
    hosts.on_leader(partial(clear, output))
    results, described = {}, {}
    for number, system in enumerate(systems, 1):
        announce(f"system {number} of {len(systems)}: {system.name}")
        runner = _load(system, stored, settings.timed)
        described[system.name] = provenance.describe_system(system, runner)
        for dataset in datasets:
            result = results[system.name, dataset.name] = _run(settings, system, runner, dataset)
            path = output / "runs" / folders[dataset.name] / f"{files[system.name]}.run"
            hosts.on_leader(partial(write_run, path, result.run, files[system.name]))
        del runner
        gc.collect()  # the next system's models need the devices' memory
    findings = Findings(settings, systems, datasets, results)
    return hosts.on_leader(
        lambda: write(output, findings, changes, provenance.describe(plan, datasets, described, commits))
    )


def _load(system: System, work: Work, timed: bool) -> SystemRunner | None:
    if system.pipeline is None:
        return None
    pipeline = system.pipeline
    if system.trained:
        pipeline = system.trained.train(pipeline, work.folder / "training", work.keep)
    return _same_on_all_hosts(f"system {system.name!r}", partial(SystemRunner, pipeline, work, timed))


def _run(settings: ExperimentSettings, system: System, runner: SystemRunner | None, dataset: Dataset) -> Result:
    run = dataset.cut(system.depth)
    reranked = rerank(runner, dataset, system.depth, settings.stability_count) if runner else {}
    run |= {query: [run[query][position] for position in each.order] for query, each in reranked.items()}
    return Result(run, evaluate(dataset.qrels, run, settings.measures), reranked)


def _same_on_all_hosts[T: (Dataset, SystemRunner)](name: str, make: Callable[[], T]) -> T:
    """Call `make` on every host. Fails on all if it fails on one, or if the results' fingerprints differ."""
    with hosts.together():
        made = make()
    if len(set(hosts.gather(made.fingerprint))) > 1:
        raise InputError(f"{name} is not the same on every host: give them the same recipe, data, models and code")
    return made
