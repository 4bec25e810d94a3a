"""Small made-up collections, for trying training and experiments with no download."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

from etils import epath

from sumrank_jax.core.files import cached_folder
from sumrank_jax.data.formats.beir import write_beir
from sumrank_jax.data.records import Document

_NAMES = "Ada Bo Cy Di Ed Flo Gus Hal Ivy Jo Kit Lou Max Ned Oz Pia Quin Rex Sal Tam Una Vic Wes Zed".split()  # noqa: SIM905
_FACTS = {
    "keeps": ["bees", "goats", "owls", "carp"],
    "plays": ["chess", "drums", "polo", "flute"],
    "grows": ["figs", "beans", "rice", "mint"],
}
_SPLITS = {"train": _NAMES[:16], "dev": _NAMES[16:20], "test": _NAMES[20:]}


type _Documents = dict[str, str]  # id -> text
# From a person's name to their documents, and for each verb the id of the document that answers its query.
type _Writer = Callable[[str, random.Random], tuple[_Documents, dict[str, str]]]


def toy_folder() -> epath.Path:
    """`toy`: a document of three facts for each person. BM25 finds it every time."""
    return cached_folder(("toy", _SPLITS, _FACTS), partial(_write, _facts))


def rumours_folder() -> epath.Path:
    """`toy-rumours`: a true report and three rumours for each query, which BM25 can't tell apart."""
    return cached_folder(("toy-rumours", _SPLITS, _FACTS, "evidence"), partial(_write, _rumours, marked=True))


def _facts(name: str, generator: random.Random) -> tuple[_Documents, dict[str, str]]:
    facts = [f"{name} {verb} {generator.choice(things)}." for verb, things in _FACTS.items()]
    facts.append(f"{name} knows {generator.choice(_NAMES)}.")
    return {name: " ".join(generator.sample(facts, len(facts)))}, dict.fromkeys(_FACTS, name)


def _rumours(name: str, generator: random.Random) -> tuple[_Documents, dict[str, str]]:
    documents, answers = {}, {}
    for verb, things in _FACTS.items():
        true = generator.choice(things)
        answers[verb] = f"{name}-{true}"
        for thing in things:
            documents[f"{name}-{thing}"] = f"{name} {verb} {thing}. {'TRUE' if thing == true else 'Rumour?'}"
    return documents, answers


def _write(writer: _Writer, folder: Path, marked: bool = False) -> None:
    """A BEIR folder, with a query for each person and verb. If `marked`, each query's answer is its evidence."""
    generator, documents, queries, relevant = random.Random(0), [], dict[str, str](), dict[str, dict[str, str]]()
    for split, names in _SPLITS.items():
        for name in names:
            texts, answers = writer(name, generator)
            documents += [Document(id, text) for id, text in texts.items()]
            queries |= {f"{name}-{verb}": f"{name} {verb} what?" for verb in answers}
            relevant.setdefault(split, {}).update({f"{name}-{verb}": id for verb, id in answers.items()})
    evidence = [
        {"query-id": query, "corpus-id": id, "kind": "answer", "text": id.partition("-")[2]}
        for pairs in relevant.values()
        for query, id in pairs.items()
    ]
    write_beir(folder, documents, queries, relevant, evidence if marked else ())
