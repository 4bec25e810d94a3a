"""Time `sumrank --help` and `sumrank demo` as whole commands, after one run that downloads and compiles."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path


def seconds(argument):
    start = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("sumrank"), argument], check=True, capture_output=True)
    return time.perf_counter() - start


print(
    json.dumps(
        {each: round(statistics.median([seconds(each) for _ in range(4)][1:]), 2) for each in ("--help", "demo")}
    )
)
