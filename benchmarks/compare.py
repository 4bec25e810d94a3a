"""Time a workload with our code and with its peers, one after the other, and print a JSON line for each.

usage: compare.py {generate,sft,grpo} MODEL PROMPTS.jsonl --python PEERS_PYTHON [--peer SPEC]... [-- OPTION...]

Each --peer is the options of one run of peers/generate.py or peers/train.py:
    generate    "transformers --batch 5 --dtype float32", or "llama.cpp FILE.gguf --batch 4" (needs --llama-server)
    sft, grpo   "--micro-batch 2 --dtype float32"
Options after -- go to ours, and to every peer that doesn't set them itself.
PEERS_PYTHON has torch, transformers, trl, peft and accelerate.
"""

import argparse
import contextlib
import shlex
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import portpicker
from workload import read_prompts

HERE = Path(__file__).parent
parser = argparse.ArgumentParser()
parser.add_argument("work", choices=["generate", "sft", "grpo"])
parser.add_argument("model")
parser.add_argument("prompts")
parser.add_argument("options", nargs="*")
parser.add_argument("--python", required=True)
parser.add_argument("--llama-server", default="llama-server")
parser.add_argument("--peer", action="append", default=[])
parser.add_argument("--ours", action="append", help="the options of one run of ours, such as '--dtype int8'")
args = parser.parse_intermixed_args()


def run(label, python, script, *options):
    output = subprocess.run(
        [python, script, *args.options, *options], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    print(f'{{"run": "{label}", {output.splitlines()[-1][1:]}', flush=True)


@contextlib.contextmanager
def llama_server(weights, slots):
    """A new one for each run, since it caches prompts."""
    port, tokens = portpicker.pick_unused_port(), slots * (max(map(len, read_prompts(args.prompts))) + 96)
    options = f"-np {slots} -c {tokens} -fa on --host 127.0.0.1 --port {port}".split()
    with subprocess.Popen([args.llama_server, "-m", weights, *options], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


script, stage = ("generate.py", []) if args.work == "generate" else ("train.py", [args.work])
for spec in args.ours or [""]:
    run(f"ours {spec}".strip(), sys.executable, HERE / script, *stage, args.model, args.prompts, *shlex.split(spec))
for spec in args.peer:
    peer = args.python, HERE / "peers" / script
    match shlex.split(spec):
        case ["llama.cpp", weights, "--batch", slots]:
            with llama_server(weights, int(slots)) as url:
                run(spec, *peer, "llama.cpp", url, args.prompts, "--batch", slots)
        case ["transformers", *options]:
            run(spec, *peer, "transformers", args.model, args.prompts, *options)
        case options:
            run(spec, *peer, *stage, args.model, args.prompts, *options)
