"""Time whole `sumrank` commands with warm caches: `startup.py [CHECKOUT...]`. Checkouts take turns.

`start` is `sumrank rerank` with the default recipe and one request that has no candidates. So it covers all that a
command does but ranking: imports, loading the models, and exit.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = {
    "help": ["--help"],
    "start": ["rerank", "--requests=empty.jsonl", "--output=out.jsonl"],
    "demo": ["demo"],
}


def measure(checkout, arguments, folder):
    """Seconds on the clock, and of CPU."""
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start, used = time.perf_counter(), cpu_seconds()
    command = [sys.executable, "-m", "sumrank_jax.cli", *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start, cpu_seconds() - used


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checkouts", nargs="*", type=Path, default=[Path(__file__).parents[1]])
parser.add_argument("--runs", type=int, default=5, help="timed, after one that downloads and compiles")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "empty.jsonl").write_text(json.dumps({"query": {"qid": 1, "text": "tides"}, "candidates": []}))
    for name, arguments in COMMANDS.items():
        runs = [[measure(each, arguments, folder) for each in options.checkouts] for _ in range(options.runs + 1)]
        for checkout, *timed in zip(options.checkouts, *runs[1:], strict=True):
            seconds, cpu = (round(statistics.median(column), 2) for column in zip(*timed, strict=True))
            print(json.dumps({"command": name, "checkout": str(checkout), "seconds": seconds, "cpu_seconds": cpu}))
