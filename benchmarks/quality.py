"""nDCG@10 and time of recipes that rerank BM25's candidates, from one uncached run.

usage: python benchmarks/quality.py BEIR_FOLDER... [--split dev] [--config RECIPE]... [--queries N] [--depth 20]

Prints one JSON line for each collection and recipe. Intervals are 95%, paired, and bootstrapped by a query's most
relevant document, since queries about one document aren't independent.
"""

import argparse
import json
import random
import statistics
import time
from collections import defaultdict

import numpy as np

from sumrank_jax import SumRank
from sumrank_jax.data.collection import Collection, open_collection
from sumrank_jax.data.first_stage import Bm25sSettings
from sumrank_jax.data.metrics import evaluate
from sumrank_jax.data.records import Run


def rerank(ranker: SumRank, collection: Collection, candidates: Run) -> tuple[Run, list[float]]:
    run, seconds = dict(candidates), []
    for query, ids in candidates.items():
        if not any(collection.qrels[query].get(id, 0) > 0 for id in ids):
            continue  # it scores 0 in any order
        documents = collection.documents(ids)
        start = time.perf_counter()
        [ranking] = ranker.rank_many([(collection.queries[query], documents)])
        seconds.append(time.perf_counter() - start)
        run[query] = [hit.id for hit in ranking]
    return run, seconds


def ndcg(collection: Collection, run: Run) -> dict[str, float]:
    return evaluate(collection.qrels, run, ["nDCG@10"]).per_query["nDCG@10"]


def difference(collection: Collection, ours: dict[str, float], theirs: dict[str, float]) -> dict[str, object]:
    clusters = defaultdict(list)
    for query, grades in collection.qrels.items():
        clusters[max(grades, key=grades.__getitem__)].append(ours[query] - theirs[query])
    sums, sizes = np.array([(sum(gaps), len(gaps)) for gaps in clusters.values()]).T
    draws = np.random.default_rng(0).integers(len(sums), size=(10_000, len(sums)))
    interval = np.percentile(sums[draws].sum(1) / sizes[draws].sum(1), [2.5, 97.5])
    return {"mean": round(sums.sum() / sizes.sum(), 3), "interval": interval.round(3).tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--split", default="dev")
    parser.add_argument("--config", action="append", help="each is also compared with those before it")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE")
    parser.add_argument("--queries", type=int, help="a fixed sample of this many")
    parser.add_argument("--depth", type=int, default=20)
    arguments = parser.parse_args()
    rankers = {recipe: SumRank.load(recipe, arguments.overrides) for recipe in arguments.config or ["default"]}
    for data in arguments.data:
        collection = open_collection(data, arguments.split)
        queries = sorted(collection.queries)
        random.Random(0).shuffle(queries)
        collection = collection.subset(queries[: arguments.queries])
        candidates = Bm25sSettings().retrieve(collection, arguments.depth)
        scores = {"bm25": ndcg(collection, candidates)}
        for recipe, ranker in rankers.items():
            run, seconds = rerank(ranker, collection, candidates)
            ours = ndcg(collection, run)
            report = {
                "data": data,
                "recipe": recipe,
                "queries": len(run),
                "nDCG@10": round(statistics.mean(ours.values()), 3),
                "bm25": round(statistics.mean(scores["bm25"].values()), 3),
                "gain_over": {name: difference(collection, ours, theirs) for name, theirs in scores.items()},
                "median_seconds": round(statistics.median(seconds), 2),
            }
            print(json.dumps(report), flush=True)
            scores[recipe] = ours


if __name__ == "__main__":
    main()
