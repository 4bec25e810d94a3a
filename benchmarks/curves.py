"""Plot a training folder's curves: python benchmarks/curves.py TRAINING_FOLDER OUTPUT.png"""

import itertools
import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

CURVES = [
    [("ranker", "loss"), ("sft", "loss"), ("grpo", "reward")],
    [("ranker", "dev_ndcg"), ("sft", "dev_ndcg"), ("grpo", "dev_ndcg")],
]

folder, output = map(Path, sys.argv[1:])
figure, axes = plt.subplots(2, 3, figsize=(10, 4.5), sharex="col", layout="constrained")
for plot, (stage, name) in zip(axes.flat, itertools.chain(*CURVES), strict=True):
    lines = map(json.loads, (folder / stage / "metrics.jsonl").read_text().splitlines())
    points = [(line["step"], line[name]) for line in lines if name in line]
    stretches = itertools.batched(points, max(1, len(points) // 8))
    means = [tuple(map(statistics.fmean, zip(*stretch, strict=True))) for stretch in stretches]
    plot.plot(*zip(*points, strict=True), color="0.85", linewidth=0.7)
    plot.plot(*zip(*means, strict=True), marker="o", markersize=4)
    plot.set(title=f"{stage}: {name}", xlabel="step" if name == "dev_ndcg" else None)
    if name == "dev_ndcg":
        plot.set_ylim(min(y for _, y in points) - 0.05, max(y for _, y in points) + 0.05)
figure.savefig(output, dpi=90)
