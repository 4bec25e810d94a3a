import csv
import re
from html.parser import HTMLParser
from pathlib import Path

import ir_measures
import pytest
import yaml

from sumrank_jax.cli import main
from sumrank_jax.core.errors import RecipeError
from sumrank_jax.data.formats.lines import write_jsonl, write_lines
from sumrank_jax.data.formats.trec import read_run
from sumrank_jax.experiments import meter
from sumrank_jax.experiments.datasets import sample
from sumrank_jax.experiments.plan import Plan
from sumrank_jax.generation.local import LocalSettings
from sumrank_jax.summarize.refusal import REFUSAL
from tests.scripted_models import ScriptedModel, perfect_listwise

MARKUP = "<script>alert(1)</script><img src=x>"
# BM25 gives a, b, c, d. Their worth, which the scripted models go by, gives c, b, a, and a refusal for d.
TEXTS = {
    "a": "fox fox fox fox worth 1",
    "b": "fox fox fox worth 2",
    "c": f"fox fox {'hay ' * 150}worth 9 {MARKUP}",
    "d": f"fox {'hay ' * 200}",
}
QUERIES = {"1": "fox", "2": "=fox <i>", "3": "zebra"}
RECIPE = """
summarizer: {kind: llm, model: {name: writer}}
ranker: {kind: listwise, model: {name: perfect}}
experiment:
  datasets: {mine: {collection: beir}}
  systems:
    BM25: {rerank: false}
    Perfect: {}
    Lazy: {ranker: {model: {name: lazy}}}
"""


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    """On a clock by which a summary takes a second, and a permutation ten."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUMRANK_CACHE", str(tmp_path / "cache"))
    write_jsonl("beir/corpus.jsonl", ({"_id": id, "text": text} for id, text in TEXTS.items()))
    write_jsonl("beir/queries.jsonl", ({"_id": id, "text": text} for id, text in QUERIES.items()))
    write_lines("beir/qrels/test.tsv", ["1\tc\t1", "2\ta\t1", "3\ta\t1"])
    write_jsonl("beir/evidence.jsonl", [{"query-id": "1", "corpus-id": "c", "start": 608, "end": 615}])
    Path("recipe.yaml").write_text(RECIPE)
    writer = ScriptedModel(lambda prompt: [*re.findall(r"worth \d(?: <.*>)?", prompt), REFUSAL][0])
    found = {"writer": writer, "perfect": perfect_listwise(), "lazy": ScriptedModel(lambda prompt: "[1]")}
    for name, model in found.items():
        model.fingerprint = name

    def clock():
        return sum(len(batch) * (1 if name == "writer" else 10) for name in found for batch in found[name].batches)

    monkeypatch.setattr(LocalSettings, "build", lambda self: found[self.name])
    monkeypatch.setattr(meter, "perf_counter", clock)
    monkeypatch.setattr("gc.collect", lambda: 0)  # slow, and these models hold no memory
    return found


def experiment(*overrides, output="out", status=0):
    sets = [word for override in overrides for word in ("--set", override)]
    assert main(["experiment", "--config", "recipe.yaml", "--output", output, *sets]) == status


def table(name, key="system"):
    with open(f"out/csv/{name}.csv", newline="") as file:
        return {row.pop(key): list(row.values()) for row in csv.DictReader(file)}


def test_the_runs_and_every_table(models, capsys):
    experiment()
    assert (
        read_run("out/runs/mine/BM25.run") == read_run("out/runs/mine/Lazy.run") == {key: list("abcd") for key in "12"}
    )
    assert read_run("out/runs/mine/Perfect.run") == {key: list("cbad") for key in "12"}
    qrels = {"1": {"c": 1}, "2": {"a": 1}, "3": {"a": 1}}
    for name, measure in {
        "nDCG@10": ir_measures.nDCG @ 10,
        "MAP@100": ir_measures.AP @ 100,
        "MRR": ir_measures.RR,
    }.items():
        expected = measure.calc_aggregate(qrels, ir_measures.read_trec_run("out/runs/mine/Perfect.run"))
        assert float(table(name)["Perfect"][0]) == pytest.approx(100 * expected)
    assert table("recall", "depth") == {"100": ["66.666667"]}
    assert table("latency") == {name: ["4", "4", "4", "10", "10"] for name in ("Perfect", "Lazy")}
    assert table("rates") == {"Perfect": ["25", "0", "0", "0"], "Lazy": ["25", "0", "100", "0"]}
    assert table("stability")["Perfect"] == ["2", "0", "0", "0", "0"]
    assert float(table("stability")["Lazy"][4]) > 0
    assert table("evidence")["BM25"] == ["mine", "", "50", "", ""]
    assert table("evidence")["Perfect"] == ["mine", "", "100", "", ""]
    prompts = {tuple(request.prompt) for batch in models["writer"].batches for request in batch}
    tokens_in, _, _, tokens_out = map(float, table("tokens")["Lazy"])
    assert (tokens_in, tokens_out) == (sum(map(len, prompts)) / 2, len("[1]") + 1)
    assert "'=fox <i>" in table("queries", "query")
    assert "| Perfect | 50.00 |" in capsys.readouterr().out
    resolved = yaml.safe_load(Path("out/resolved.yaml").read_text())
    assert resolved["experiment"]["systems"]["Lazy"]["ranker"]["window"] == 20
    assert resolved["versions"]["ir-measures"] == ir_measures.__version__


def test_the_report_holds_the_summaries_as_text_and_fetches_nothing():
    experiment(f"experiment.title={MARKUP}", f"experiment.systems={{'{MARKUP}': {{}}}}")
    page, tags, texts = HTMLParser(), {}, []
    page.handle_starttag = lambda tag, attributes: tags.setdefault(tag, {}).update(attributes)
    page.handle_data = texts.append
    page.feed(Path("out/report.html").read_text())
    assert "circle" in tags and tags.keys().isdisjoint(["script", "img", "i"])
    assert not any({"src", "href"} & attributes.keys() for attributes in tags.values())
    assert f"3 \u2192 1|c|grade 1|worth 9 {MARKUP}" in "|".join(texts)


def test_summaries_are_made_once_and_an_interrupted_run_resumes(models):
    def calls():
        return [len(model.batches) for model in models.values()]

    def interrupt(prompt):
        if "=fox" in prompt:
            raise KeyboardInterrupt
        return "[1]"

    models["lazy"].reply = interrupt
    experiment("experiment.stability_queries=0", status=130)
    assert calls() == [3, 3, 3]  # two queries each, after a call to warm up
    models["lazy"].reply = lambda prompt: "[1]"
    experiment("experiment.stability_queries=0")
    assert calls() == [3, 3, 5]
    assert table("latency")["Lazy"][:3] == ["4", "4", "4"]
    Path("out").rename("moved")
    experiment("experiment.stability_queries=0", output="moved")
    assert calls() == [3, 3, 5]
    models["writer"].fingerprint = "new weights under the old name"
    experiment("experiment.stability_queries=0", output="moved")
    assert calls() == [6, 6, 8]
    experiment("experiment.stability_queries=0", "ranker.model.max_sequences=1", output="moved")  # changes the time
    assert calls() == [6, 9, 11]


def test_a_clear_gain_is_marked_against_the_baseline_at_its_depth():
    write_jsonl("beir/queries.jsonl", ({"_id": n, "text": "fox"} for n in range(12)))
    write_lines("beir/qrels/test.tsv", (f"{n}\t{id}\t1" for n in range(12) for id in ("c", f"lost{n}")))
    experiment("experiment.depths=[2, 3]", "experiment.systems.Lazy=null", "experiment.measures=RR")
    assert re.search(r"\| Perfect \(depth 3\) \| 100.00\u2191 \|", Path("out/tables.md").read_text())
    tests = table("significance")
    assert tests["Perfect (depth 2)"][2:] == ["BM25 (depth 2)", "0", "", "1", "1"]
    assert tests["Perfect (depth 3)"][2:] == ["BM25 (depth 3)", "66.666667", "", "0.00048828125", "0.0009765625"]
    assert table("recall", "depth") == {"2": ["0"], "3": ["50"]}


def test_the_papers_mean_stands_only_beside_a_mean_of_its_datasets():
    paper = "experiment.paper={recipe: recipe.yaml, datasets: [mine, two], figures: {RR: {BM25: {mine: 1, mean: 2}}}}"
    common = paper, "experiment.systems={Perfect: null, Lazy: null}", "experiment.measures=RR"
    experiment(*common, "experiment.datasets.two.collection=beir")
    assert table("MRR") == {"BM25": ["44.444444", "1", "44.444444", "44.444444", "2"]}
    experiment(*common, "experiment.datasets.other.collection=beir")
    assert table("MRR") == {"BM25": ["44.444444", "1", "44.444444", "44.444444"]}
    assert "experiment.datasets.other.collection: null -> beir" in table("differences", "how")
    assert "experiment.systems.Lazy: dropped" in table("differences", "how")


def test_sweeps_and_seeds():
    swept = "{ranker: {passes: 2}, sweep: {ranker.model.name: [x, y]}}"
    systems = Plan.load("recipe.yaml", ["experiment.seeds=[4, 5]", f"experiment.systems.Lazy={swept}"]).systems()
    names = ["BM25", "Perfect", *(f"Lazy (name {name}, seed {seed})" for name in "xy" for seed in (4, 5))]
    assert [system.name for system in systems] == names
    assert (systems[-1].pipeline.ranker.model.name, systems[-1].pipeline.ranker.seed) == ("y", 5)


def test_a_larger_sample_holds_the_smaller():
    ids = list(map(str, range(50)))
    assert set(sample(ids, 5)) < set(sample(ids[::-1], 20)) < set(sample(ids, None))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("experiment=null", "has no `experiment` section"),
        ("experiment.systems.Lazy.rankr.window=3", "system 'Lazy': rankr: unknown setting"),
        ("experiment.systems.Lazy.sweep={ranker.window: [3, 3]}", "two systems are named"),
        ("experiment.systems.Lazy.trained={}", "has no `train` section"),
        ("experiment.systems.BM25.recipe=default", "has no use for recipe"),
        ("experiment.baseline=BM26", "none of the systems: BM25, Perfect, Lazy"),
        ("experiment.measures=[MAP@0]", "unknown measure"),
        ("experiment.datasets={mean: {collection: beir}}", "can't be named 'mean'"),
        ("experiment.depths=[]", "experiment.depths"),
    ],
)
def test_a_faulty_recipe_is_refused_before_any_work(override, message):
    with pytest.raises(RecipeError, match=message):
        Plan.load("recipe.yaml", [override]).systems()


def test_files_that_no_experiment_wrote_are_kept(capsys):
    write_lines("out/report.html", ["mine"])
    experiment(status=1)
    assert "has a report.html that no experiment wrote" in capsys.readouterr().err
    assert Path("out/report.html").read_text() == "mine\n"


def test_names_that_look_alike_get_their_own_files():
    experiment("experiment.systems={Perfect: null, Lazy: null, ../bm25: {rerank: false}, 长城: {rerank: false}}")
    assert len({path.name.lower() for path in Path("out/runs/mine").iterdir()}) == 3
