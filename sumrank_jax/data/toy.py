"""A small made-up collection, named `toy`, for trying training and experiments with no download."""

import json
import random
from pathlib import Path

from etils import epath

from sumrank_jax.core.files import cached_folder

_NAMES = "Ada Bo Cy Di Ed Flo Gus Hal Ivy Jo Kit Lou Max Ned Oz Pia Quin Rex Sal Tam Una Vic Wes Zed".split()  # noqa: SIM905
_FACTS = {
    "keeps": ["bees", "goats", "owls", "carp"],
    "plays": ["chess", "drums", "polo", "flute"],
    "grows": ["figs", "beans", "rice", "mint"],
}
_SPLITS = {"train": _NAMES[:16], "dev": _NAMES[16:20], "test": _NAMES[20:]}


def toy_folder() -> epath.Path:
    return cached_folder(("toy", _SPLITS, _FACTS), _write)


def _write(folder: Path) -> None:
    """A BEIR folder: a document of three facts for each person, and a query for each fact."""
    generator, documents, queries = random.Random(0), [], []
    (folder / "qrels").mkdir(parents=True)
    for split, names in _SPLITS.items():
        judgments = ["query-id\tcorpus-id\tscore"]
        for name in names:
            facts = [f"{name} {verb} {generator.choice(things)}." for verb, things in _FACTS.items()]
            facts.append(f"{name} knows {generator.choice(_NAMES)}.")
            documents.append({"_id": name, "text": " ".join(generator.sample(facts, len(facts)))})
            queries += [{"_id": f"{name}-{verb}", "text": f"{name} {verb} what?"} for verb in _FACTS]
            judgments += [f"{name}-{verb}\t{name}\t1" for verb in _FACTS]
        (folder / "qrels" / f"{split}.tsv").write_text("\n".join(judgments) + "\n")
    for file, records in (("corpus.jsonl", documents), ("queries.jsonl", queries)):
        (folder / file).write_text("".join(json.dumps(record) + "\n" for record in records))
