"""Time a recipe on lists of long documents, with its summaries.

usage: python benchmarks/rerank.py RECIPE LISTS.jsonl [--set KEY=VALUE]... [--background WORDS] [--warm-up LISTS]

A line of LISTS.jsonl is {"query": ..., "documents": [text, ...], "relevant": position or null}. The first two lists are
warm-up. Prints the median and mean seconds for a list, the encoder's tokens a second, nDCG@10 and the peak of memory.
"""

import argparse
import json
import math
import statistics
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

from workload import peak_gib, timed

from sumrank_jax import SumRank
from sumrank_jax.data.blocks import split_text
from sumrank_jax.model import encoder


def count_encoder_work(totals):
    run = encoder.run_encoder

    def counted(network, rows, longest):
        outputs, seconds = timed(lambda: run(network, rows, longest))
        totals.update(tokens=sum(len(row.tokens) for row in rows), seconds=seconds)
        return outputs

    encoder.run_encoder = counted


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("lists", type=Path)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--background", type=int, default=0, help="words of Python's manual to put before each query")
    parser.add_argument("--warm-up", type=int, default=2, help="lists that are not timed")
    options = parser.parse_args()
    ranker, totals, seconds, gains = SumRank.load(options.recipe, options.set), Counter(), [], []
    count_encoder_work(totals)
    words = filter(lambda word: len(word) < 9, topics["specialnames"].split())  # 3,000 fit the limit of characters
    background = " ".join(word for word, _ in zip(words, range(options.background), strict=False))
    for number, row in enumerate(map(json.loads, options.lists.read_text().splitlines())):
        if number == options.warm_up:
            totals.clear()
        split_text.cache_clear()  # the lists may share documents, and a peer would split them again
        query = f"{background}\n\n{row['query']}".strip()
        ranking, spent = timed(lambda: ranker.rank(query, row["documents"]))  # noqa: B023
        top = [hit.index for hit in ranking[:10]]
        seconds.append(spent)
        gains.append(1 / math.log2(top.index(row["relevant"]) + 2) if row["relevant"] in top else 0)
    figures = {
        "seconds": round(statistics.median(seconds[options.warm_up :]), 3),
        "mean_seconds": round(statistics.fmean(seconds[options.warm_up :]), 3),
        "tokens_per_second": round(totals["tokens"] / totals["seconds"]) if totals else None,
        "ndcg": round(statistics.fmean(gains[options.warm_up :]), 3),
        "peak_gib": peak_gib(),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
