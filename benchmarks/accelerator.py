"""Check and time the fast paths on this machine's first device, at Qwen2.5-3B's shape, with no download.

usage: python benchmarks/accelerator.py [--size tiny] [--lora RANK] [--python PEERS_PYTHON]

Prints a JSON line for each result as it comes, and last our speed against the matrix ceiling and against transformers.
Each side runs in its own process, since neither gives device memory back, and is stopped when its time is up.
Training is LoRA, since all the weights of a 3B need more than 80 GB on one device; --lora 0 trains them all.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

HERE = Path(__file__).parent
SECONDS = 470
OUR_SHARE = 0.65
SIZES = {
    "3b": {
        "shape": "qwen2.5-3b",
        "prompts": 100,
        "tokens": 2048,
        "selective": 512,
        "new": 64,
        "batch": 8,
        "matrix": 8192,
    },
    "tiny": {"shape": "tiny", "prompts": 3, "tokens": 200, "selective": 100, "new": 4, "batch": 2, "matrix": 256},
}
ROLLOUTS = 8


def results(python, script, work, seconds):
    """What `script` prints, by name, and whether it ended well."""
    path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    found, environment = {}, os.environ | {"PYTHONPATH": path, "XLA_PYTHON_CLIENT_MEM_FRACTION": ".95"}
    with subprocess.Popen(
        [python, script, json.dumps(work)], stdout=subprocess.PIPE, text=True, env=environment
    ) as run:
        timer = threading.Timer(seconds, run.kill)
        timer.start()
        for line in run.stdout:
            print(line, end="", flush=True)
            found |= json.loads(line)
    timer.cancel()
    return found, run.returncode == 0


def summary(ours, theirs):
    for name in ("prefill", "sft"):
        if name in ours:
            yield f"{name}_share_of_ceiling", ours[name]["tflops"] / ours["ceiling"]["tflops"]
    for name in ("generate", "selective", "sft", "grpo"):
        if name in ours and (peer := theirs.get(f"transformers_{name}")):
            yield f"{name}_times_transformers", peer["seconds"] / ours[name]["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", choices=SIZES, default="3b")
    parser.add_argument("--lora", type=int, default=16)
    parser.add_argument("--python", default=sys.executable, help="one that has torch, transformers and peft")
    arguments, end = parser.parse_args(), time.monotonic() + SECONDS
    work = SIZES[arguments.size] | {"lora": arguments.lora, "rollouts": ROLLOUTS}
    ours, passed = results(sys.executable, HERE / "accelerator_work.py", work, OUR_SHARE * SECONDS)
    theirs = {}
    if "config" in ours:
        work |= {"config": ours["config"]}
        theirs, _ = results(arguments.python, HERE / "peers/accelerator_work.py", work, end - time.monotonic())
    print(json.dumps({name: round(value, 3) for name, value in summary(ours, theirs)}))
    sys.exit(0 if passed else "our side failed, or ran out of time")


if __name__ == "__main__":
    main()
