"""nDCG@10, time and refusals of recipes that rerank BM25's candidates.

usage: python benchmarks/quality.py BEIR_FOLDER[:QUERIES]... [--split dev] [--config "RECIPE [KEY=VALUE]..."]...

Prints one JSON line for each collection and recipe, then each recipe's mean over the collections. QUERIES takes a fixed
sample. Intervals are 95%, paired, and bootstrapped by a query's most relevant document, since queries about one
document aren't independent.
"""

import argparse
import itertools
import json
import random
import shlex
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from sumrank_jax import SumRank
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.store import DiskStore, MemoryStore
from sumrank_jax.data.collection import open_collection
from sumrank_jax.data.first_stage import Bm25sSettings
from sumrank_jax.data.metrics import evaluate
from sumrank_jax.pipeline import Hit
from sumrank_jax.rank.base import Order
from sumrank_jax.summarize.base import Summary
from sumrank_jax.training.reward import support


@dataclass(frozen=True)
class Result:
    hits: tuple[Hit, ...]
    seconds: float
    repaired: int


class Remembered:
    """A shortlist's ranker or a summarizer whose work other recipes can use. While it is timed, it uses none."""

    def __init__(self, part, store, timed):
        self.part, self.store, self.timed, self.fingerprint = part, store, timed, part.fingerprint

    def rank(self, lists):
        return self._compute(lists, self.part.rank)

    def summarize(self, pairs):
        return self._compute(pairs, self.part.summarize)

    def _compute(self, items, function):
        def key(item):
            return fingerprint(self.fingerprint, repr(item))

        if not self.timed:
            return self.store.compute(items, key, function)
        values = function(items)
        self.store.put(dict(zip(map(key, items), values, strict=True)))
        return values


def rerank(pipeline, collection, candidates, options, store):
    """A Result for each query that has a relevant candidate. The others score 0 in any order."""

    def rank(queries):
        lists = [(collection.queries[query], collection.documents(shown[query])) for query in queries]
        start = time.perf_counter()
        rankings = pipeline.rank_many(lists)
        return [Result(ranking.hits, time.perf_counter() - start, ranking.repaired) for ranking in rankings]

    def key(query):
        return fingerprint(made_by, collection.queries[query], shown[query])

    made_by = fingerprint(pipeline.fingerprint, options.batch)
    shown = {
        query: random.Random(query).sample(ids, len(ids)) if options.shuffle else ids
        for query, ids in candidates.items()
        if any(collection.qrels[query].get(id, 0) > 0 for id in ids)
    }
    results = [
        result for batch in itertools.batched(shown, options.batch) for result in store.compute(batch, key, rank)
    ]
    return dict(zip(shown, results, strict=True))


def facts(collection, results, timed):
    """Refusals and support are over the documents that an LLM summarized."""
    columns = defaultdict(list)
    for query, result in results.items():
        columns["repaired_answers"].append(result.repaired)
        for hit in result.hits:
            if hit.refusal_probability is not None:
                kind = "positives" if collection.qrels[query].get(hit.id, 0) > 0 else "negatives"
                columns[f"refused_{kind}"].append(hit.refused)
                if not hit.refused:
                    columns["support"].append(support(hit.summary, collection.documents([hit.id])[0].content))
    seconds = np.percentile([result.seconds for result in results.values()], [50, 95]).round(2).tolist()
    means = {name: round(statistics.fmean(column), 3) for name, column in sorted(columns.items())}
    return means | ({"seconds_p50_p95": seconds} if timed else {})


def resampled(collection, run):
    """Mean nDCG@10, and then that of each resample. All runs on a collection get the same resamples."""
    scores, clusters = evaluate(collection.qrels, run, ["nDCG@10"]).per_query["nDCG@10"], defaultdict(list)
    for query, grades in collection.qrels.items():
        clusters[max(grades, key=grades.__getitem__)].append(scores[query])
    sums, sizes = np.array([(sum(cluster), len(cluster)) for cluster in clusters.values()]).T
    draws = np.random.default_rng(len(scores)).integers(len(sums), size=(10_000, len(sums)))
    return np.append(sums.sum() / sizes.sum(), sums[draws].sum(1) / sizes[draws].sum(1))


def report(data, recipe, scores, **more):
    def gain(gaps):
        return [round(value, 3) for value in (gaps[0], *np.percentile(gaps[1:], [2.5, 97.5]))]

    earlier = itertools.takewhile(recipe.__ne__, scores)
    gains = {name: gain(scores[recipe] - scores[name]) for name in earlier}
    line = {"data": data, "recipe": recipe, "nDCG@10": round(scores[recipe][0], 3), "gain_low_high": gains}
    print(json.dumps(line | more), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--split", default="dev")
    parser.add_argument("--config", action="append", help="each is also compared with those before it")
    parser.add_argument("--depth", type=int, default=20)
    parser.add_argument("--shuffle", action="store_true", help="hide the first stage's order")
    parser.add_argument("--batch", type=int, default=1, help="queries at once; above 1 is untimed, and shares work")
    parser.add_argument("--keep", metavar="FOLDER", help="for rankings with their times, so that a run resumes")
    options = parser.parse_args()
    results, orders, summaries = (
        DiskStore(f"{options.keep}/{kind.__name__}", kind) if options.keep else MemoryStore(1 << 32)
        for kind in (Result, Order, Summary)
    )
    pipelines = {}
    for recipe in options.config or ["default"]:
        name, *overrides = shlex.split(recipe)
        pipeline, timed = SumRank.load(name, overrides), options.batch == 1
        if shortlist := pipeline.shortlist:
            shortlist = replace(shortlist, ranker=Remembered(shortlist.ranker, orders, timed))
        summarizer = Remembered(pipeline.summarizer, summaries, timed)
        pipelines[recipe] = replace(pipeline, shortlist=shortlist, summarizer=summarizer)
    by_collection = []
    for data in options.data:
        folder, _, count = data.partition(":")
        collection = open_collection(folder, options.split)
        queries = sorted(collection.queries)
        random.Random(0).shuffle(queries)
        collection = collection.subset(queries[: int(count) if count else None])
        candidates = Bm25sSettings().retrieve(collection, options.depth)
        by_collection.append(scores := {"bm25": resampled(collection, candidates)})
        report(data, "bm25", scores, queries=len(candidates))
        for recipe, pipeline in pipelines.items():
            found = rerank(pipeline, collection, candidates, options, results)
            run = candidates | {query: [hit.id for hit in result.hits] for query, result in found.items()}
            scores[recipe] = resampled(collection, run)
            report(data, recipe, scores, **facts(collection, found, timed=options.batch == 1))
    means = {name: np.mean([scores[name] for scores in by_collection], 0) for name in by_collection[0]}
    for recipe in means if len(by_collection) > 1 else ():
        report("mean", recipe, means)


if __name__ == "__main__":
    main()
