"""What generate.py and train.py share."""

import json
import resource
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from tests.plain import plain_logits, plain_logprobs

__all__ = ["peak_gib", "plain_logits", "plain_logprobs", "read_prompts", "timed"]


def read_prompts(path):
    return [json.loads(line)["prompt_ids"] for line in Path(path).read_text().splitlines()]


def timed(work):
    """`work` must give its result on the host, so that the device has finished."""
    start = time.perf_counter()
    result = work()
    return result, round(time.perf_counter() - start, 2)


def peak_gib():
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2)
