"""Time what users call, cold and warm, on small and large inputs. Prints one JSON line for each measurement.

interfaces.py {python,http,rerank} BEIR_FOLDER   one list with the default recipe, in sizes that follow one another
interfaces.py commands BEIR_FOLDER               the other commands, on its corpus and on ten times as many documents

Cold has an empty cache of compiled programs and digests, with the models downloaded. Warm is the next call, which for a
list has other text of the same size. Memory is the warm call's peak, and needs Linux.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
from workload import timed

sys.path.insert(0, str(Path(__file__).parents[1]))

from sumrank_jax import SumRank
from sumrank_jax.data.collection import open_collection
from sumrank_jax.data.formats.lines import write_jsonl
from tests.servers import Server

SIZES = ["1x2000", "20x50", "20x2000", "100x2000", "1000x2000", "10x500000"]  # candidates x words
# A child's peak of memory starts at its parent's, so a small process stands between.
PEAK = (
    "import resource as r, subprocess, sys; subprocess.check_call(sys.argv[1:]);"
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
)
COMMANDS = {
    "search": "search {query} {data}/files",
    "prepare": "prepare --data {data} --depth 20 --output {out}/candidates",
    "rerank --data": "rerank --data {data} --depth 20 --config block-matching --output {out}/sumrank.run",
    "evaluate": "evaluate {data} {out}/sumrank.run",
    "experiment": "experiment --config {data}/experiment.json --output {out}/experiment",
    **{
        f"train {stage}": f"train {stage} --config {{data}}/train.json --output {{out}}/run"
        for stage in ("teach", "sft", "lists", "grpo", "ranker")
    },
    "export": "export {out}/run {out}/exported",
}


def report(interface, size, cold, warm, peak):
    line = {"interface": interface, "size": size, "cold_s": cold, "warm_s": warm, "peak_gib": peak / 2**20}
    print(json.dumps({key: round(x, 2) if isinstance(x, float) else x for key, x in line.items()}), flush=True)


def command(arguments, cache):
    """Seconds, and the peak of memory in KiB."""
    program = Path(sys.executable).with_name("sumrank")
    line, environment = [sys.executable, "-Sc", PEAK, program, *arguments], os.environ | {"SUMRANK_CACHE": str(cache)}
    done, seconds = timed(lambda: subprocess.run(line, env=environment, capture_output=True, text=True))
    if done.returncode:
        sys.exit(done.stderr)
    return seconds, int(done.stdout.split()[-1])


def calls(function, pid, cold, warm):
    """The seconds of both requests, and the peak of memory in KiB during the second."""
    _, first = timed(lambda: function(*cold))
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    _, second = timed(lambda: function(*warm))
    return first, second, int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def requests(collection, size):
    """Two lists of stretches of the corpus, from random places."""
    (count, length), rng = map(int, size.split("x")), random.Random(size)
    words = [word for document in collection.corpus for word in document.text.split(" ")]
    ring = words * (2 + length // len(words))
    for query in rng.sample(sorted(collection.queries.values()), 2):
        yield query, [" ".join(ring[start : start + length]) for start in rng.sample(range(len(words)), count)]


def rerank(collection, options, work):
    for size in options.sizes:
        runs = []
        for query, texts in requests(collection, size):
            candidates = [{"docid": index, "doc": text} for index, text in enumerate(texts)]
            write_jsonl(work / "in.jsonl", [{"query": {"qid": 1, "text": query}, "candidates": candidates}])
            arguments = ["rerank", "--requests", work / "in.jsonl", "--output", work / "out.jsonl"]
            runs.append(command(arguments, work / "command"))
        report("rerank --requests", size, runs[0][0], *runs[1])


def http(collection, options, work):
    def post(query, texts):
        reply = httpx.post(f"{server.url}/v2/rerank", json={"query": query, "documents": texts}, timeout=300)
        assert not reply.raise_for_status().json()["degraded"]

    limit, cache = "serve.api.max_body_mib=64", {"SUMRANK_CACHE": str(work / "http")}
    with Server("api", limit, config="default", environment=cache) as server:
        for size in options.sizes:
            report("HTTP", size, *calls(post, server.process.pid, *requests(collection, size)))


def python(collection, options, work):
    os.environ["SUMRANK_CACHE"] = str(work / "python")
    ranker = SumRank.load()
    for size in options.sizes:
        report("Python", size, *calls(ranker.rank, os.getpid(), *requests(collection, size)))


def write_copies(collection, folder, copies):
    """The collection with 64 of its queries and `copies` of each document, as a BEIR folder and as files."""
    (folder / "qrels").mkdir(parents=True)
    (folder / "files").mkdir()
    texts = {f"{each.id}-{copy}": each.content for each in collection.corpus for copy in range(copies)}
    write_jsonl(folder / "corpus.jsonl", [{"_id": id, "text": text} for id, text in texts.items()])
    for index, text in enumerate(texts.values()):
        (folder / f"files/{index}.txt").write_text(text)
    queries = random.Random(0).sample(sorted(collection.queries), 64)
    write_jsonl(folder / "queries.jsonl", [{"_id": id, "text": collection.queries[id]} for id in queries])
    qrels = "".join(f"{query}\t{id}-0\t{grade}\n" for query in queries for id, grade in collection.qrels[query].items())
    for split in ("train", "test"):
        (folder / f"qrels/{split}.tsv").write_text(qrels)
    systems = {"BM25": {"rerank": False}, "Blocks": {}}
    experiment = {"datasets": {"data": {"collection": str(folder)}}, "depths": 20, "systems": systems}
    (folder / "experiment.json").write_text(json.dumps({"extends": "block-matching", "experiment": experiment}))
    # The models are tiny, so that the time is that of the work which grows with a corpus.
    ranker = {"model": {"name": "random:tiny"}, "summarizer": {"kind": "best-blocks"}, "prompt": {"passage_tokens": 32}}
    train = {"data": [{"collection": str(folder)}], "ranker": ranker}
    (folder / "train.json").write_text(json.dumps({"extends": "tiny", "train": train}))


def commands(collection, options, work):
    query = min(collection.queries.values())
    for copies in (1, 10):
        write_copies(collection, work / f"data-{copies}", copies)
    for name, line in COMMANDS.items():
        runs = []
        for turn, copies in enumerate((1, 1, 10)):
            (out := work / f"out-{turn}").mkdir(exist_ok=True)
            fields = {"data": work / f"data-{copies}", "out": out, "query": query}
            runs.append(command([word.format(**fields) for word in line.split()], work / name))
        report(name, "1x", runs[0][0], *runs[1])
        report(name, "10x", None, *runs[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (python, http, rerank, commands)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("data")
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="CANDIDATESxWORDS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        parts[options.part](open_collection(options.data), options, Path(work))


if __name__ == "__main__":
    main()
