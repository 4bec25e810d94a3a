import csv
import json
import re
import subprocess
import sys
import threading
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import ir_measures
import numpy as np
import pytest
import yaml
from scipy import stats

from sumrank_jax.cli import main
from sumrank_jax.core.errors import RecipeError
from sumrank_jax.data.formats.lines import write_jsonl, write_lines
from sumrank_jax.data.formats.trec import read_run
from sumrank_jax.experiments import meter, parts, system_runner
from sumrank_jax.experiments.datasets import sample
from sumrank_jax.experiments.measures import HELD, SHARE, VERBATIM, WORDS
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
OWN = """
import numpy as np
from sumrank_jax.rank.base import Order

class ByLength:
    def __init__(self, sign=1):
        self.sign = sign

    def rank(self, lists):
        chances = [1 / (1 + np.float32([len(text) / 100 for text in texts]) ** self.sign) for _, texts in lists]
        return [Order(tuple(np.argsort(-each)), probabilities=tuple(each)) for each in chances]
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
    for module in (meter, parts, system_runner):
        monkeypatch.setattr(module, "perf_counter", clock)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("gc.collect", lambda: 0)  # slow, and these models hold no memory
    yield found
    sys.modules.pop("mine", None)


def experiment(*overrides, output="out", status=0):
    sets = [word for override in overrides for word in ("--set", override)]
    assert main(["experiment", "--config", "recipe.yaml", "--output", output, *sets]) == status


def table(name, key="system"):
    with open(f"out/csv/{name}.csv", newline="") as file:
        return {row.pop(key): list(row.values()) for row in csv.DictReader(file)}


def rows(name):
    with open(f"out/csv/{name}.csv", newline="") as file:
        return list(csv.DictReader(file))


def ask(relevant):
    """A query for each of these documents, in a cluster of its own."""
    write_jsonl("beir/queries.jsonl", ({"_id": n, "text": f"fox q{n}"} for n in range(len(relevant))))
    write_lines("beir/qrels/test.tsv", (f"{n}\t{id}\t1" for n, one in enumerate(relevant) for id in (one, f"lost{n}")))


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
    assert table("latency") == {name: ["4", "4", "4", "10", "10", "14", "14"] for name in ("Perfect", "Lazy")}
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
    shown = "|".join(filter(str.strip, texts))
    assert re.search(f"3 \u2192 1\\|c\\|grade 1\\|score 0.\\d+\\|{re.escape(f'worth 9 {MARKUP}')}", shown)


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
    ask(["c"] * 12)
    experiment("experiment.depths=[2, 3]", "experiment.systems.Lazy=null", "experiment.measures=RR")
    assert re.search(r"\| Perfect \(depth 3\) \| 100.00\u2191 \|", Path("out/tables.md").read_text())
    tests = table("significance")
    assert tests["Perfect (depth 2)"][2:] == ["BM25 (depth 2)", "0", "", "1", "1", "12"]
    assert tests["Perfect (depth 3)"][2:] == ["BM25 (depth 3)", "66.666667", "", "0.00048828125", "0.0009765625", "12"]
    assert (
        "Perfect (depth 3) is best, at 100.0 MRR on mine. Its lead of 66.7 points over BM25 (depth 3), the next one, "
        "is significant: p = 0.00049, by one two-sided sign test over 12 clusters of queries. Perfect (depth 3) takes "
        "13 s in all"
    ) in Path("out/tables.md").read_text()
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
    Path("mine.py").write_text(OWN)
    own = "{Lazy: null, Perfect: {ranker: {kind: 'mine:ByLength', seed: 0}}}"
    systems = Plan.load("recipe.yaml", ["experiment.seeds=[4, 5]", f"experiment.systems={own}"]).systems()
    assert [system.pipeline.ranker.model_extra for system in systems[1:]] == [{"seed": 4}, {"seed": 5}]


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


def test_summaries_are_judged_by_their_text(models):
    ask("abcd")
    written = {"worth 1": "fox fox worth 1", "worth 2": "A hen is worth 2", "worth 9": "worth 9"}
    models["writer"].reply = lambda prompt: next((text for key, text in written.items() if key in prompt), REFUSAL)
    answers = {"a": "WORTH 1", "b": "fox", "c": "worth 9", "d": "no"}
    lines = [{"query-id": n, "corpus-id": id, "kind": "answer", "text": answers[id]} for n, id in enumerate("abcd")]
    write_jsonl("beir/evidence.jsonl", lines)
    experiment("experiment.systems={Lazy: null, Whole: {summarizer: {kind: whole}, ranker: {kind: input-order}}}")
    ours, whole = ({key: float(row[key]) for key in (HELD, WORDS, SHARE, VERBATIM)} for row in rows("summaries"))
    share = 100 * np.mean([len(text) / len(TEXTS[id]) for id, text in zip("abc", written.values(), strict=True)])
    assert ours == pytest.approx({HELD: 50, WORDS: (4 + 5 + 2) / 3, SHARE: share, VERBATIM: 200 / 3})
    assert (whole[HELD], whole[SHARE], whole[VERBATIM]) == (75, 100, 100)  # "no" is not in d
    assert (rows("summaries")[1]["difference"], rows("summaries")[1]["marked documents"]) == ("25", "4")
    assert table("filters")["Perfect"][3:] == ["25", "25"]


def test_a_move_says_why_and_refusals_count_among_what_was_read(models):
    ask("ad")
    models["writer"].reply = lambda prompt: REFUSAL if "worth 1" in prompt else "worth 2"
    Path("mine.py").write_text(OWN)
    shortlist = "shortlist={ranker: {kind: 'mine:ByLength'}, depth: 2}"
    experiment("experiment.systems.Lazy=null", shortlist)
    assert table("filters")["Perfect"][3:] == ["100", "33.333333"]  # of b and a, which are the shortest
    page = Path("out/report.html").read_text()
    assert re.search(r"1 &rarr; 2</b> <bdi>a<.*<b>refused</b>", page)
    experiment("experiment.systems.Lazy=null", shortlist, "shortlist.ranker.sign=-1", "shortlist.depth=1")
    assert re.search(r"<bdi>a<.*<b>missed the shortlist</b>", Path("out/report.html").read_text())


def test_the_share_that_a_threshold_keeps():
    ask("ac")
    Path("mine.py").write_text(OWN)
    for timed in ("true", "false"):
        system = "{Lazy: null, Perfect: {summarizer: {kind: whole}, ranker: {kind: 'mine:ByLength'}}}"
        experiment(f"experiment.systems={system}", f"experiment.timed={timed}")
        assert table("filters")["Perfect"][1:3] == ["50", "50"]  # a and b are short enough


def test_untimed_work_is_batched_and_never_done_twice(models):
    experiment(output="timed")
    for model in models.values():
        model.batches.clear()
    for depths in ("[3, 100]", "[2, 100]"):
        experiment("experiment.timed=false", f"experiment.depths={depths}", "experiment.systems.Twin={}")
        assert list(map(len, models["writer"].batches)) == [6, 2]
    for name in ("Perfect", "Lazy"):
        assert read_run(f"out/runs/mine/{name}-depth-100.run") == read_run(f"timed/runs/mine/{name}.run")
    assert table("latency") == table("stability") == {}
    assert "was not timed" in Path("out/tables.md").read_text()
    assert "against latency" not in Path("out/report.html").read_text()


def test_shuffling_hides_the_first_stages_order_from_rerankers_alone():
    ask("aaaaaa")
    experiment("experiment.datasets.mine.shuffle=true")
    first, lazy, perfect = (
        set(map("".join, read_run(f"out/runs/mine/{name}.run").values())) for name in ("BM25", "Lazy", "Perfect")
    )
    assert (first, perfect) == ({"abcd"}, {"cbad"}) and len(lazy) > 2
    _, _, moved_by_a_repeat, _, moved_by_a_shuffle = table("stability")["Lazy"]
    assert float(moved_by_a_repeat) == 0 < float(moved_by_a_shuffle)


def test_queries_can_rerank_all_of_another_corpus_by_its_own_evidence(capsys):
    write_jsonl("other/corpus.jsonl", ({"_id": id, "text": f"Fuchs worth {n}"} for n, id in enumerate("abcd")))
    write_jsonl("other/queries.jsonl", [{"_id": "1", "text": "Fuchs"}])
    write_lines("other/qrels/test.tsv", ["1\td\t1"])
    write_jsonl("other/evidence.jsonl", [{"query-id": "1", "corpus-id": "c", "start": 6, "end": 13}])
    dataset = "experiment.datasets.mine={corpus: other, first_stage: {kind: all}}"
    experiment(dataset)
    assert read_run("out/runs/mine/Perfect.run") == {query: list("dcba") for query in QUERIES}
    assert rows("summaries")[0][HELD] == "100"
    experiment(dataset, "experiment.depths=3", status=1)
    assert "needs a depth that holds them" in capsys.readouterr().err


def test_queries_that_can_only_score_0_are_named(capsys):
    write_jsonl("beir/queries.jsonl", ({"_id": n, "text": "zebra" if n == 3 else "fox"} for n in range(1, 6)))
    write_lines("beir/qrels/test.tsv", ["1\tc\t1", "2\tA\t1", "3\ta\t1", "4\ta\t0", "5\tB\t1"])
    experiment("experiment.systems={Perfect: null, Lazy: null}")
    for text in (capsys.readouterr().err, Path("out/tables.md").read_text(), Path("out/report.html").read_text()):
        assert "the corpus has none of the relevant documents: 2 of the 5 queries of mine (2, 5)" in text
        assert "the first stage gave no candidates: 1 of the 5 queries of mine (3)" in text
        assert "no document is judged relevant: 1 of the 5 queries of mine (4)" in text


def test_judgments_that_match_no_candidate_are_refused_before_any_work(models, capsys):
    write_lines("beir/qrels/test.tsv", ["1\tdoc-c\t1", "2\tdoc-a\t1"])
    experiment(status=1)
    assert re.search(r"every system would score 0.*\['doc-c'\].*\['a', 'b', 'c'\]", capsys.readouterr().err)
    assert not models["writer"].batches


def test_too_few_queries_for_a_test_is_said_in_words():
    ask("ccc")
    experiment("experiment.systems.Lazy=null")
    assert "can't be tested: there are too few queries. They form 3 clusters" in Path("out/tables.md").read_text()
    assert [rows("significance")[0][key] for key in ("95% margin", "p", "clusters")] == ["", "", "3"]


def test_any_pair_is_tested_and_any_row_can_be_the_baseline():
    ask("cccccbcab")
    experiment("experiment.depths=[2, 4]", "experiment.baseline=Lazy (depth 4)", "experiment.measures=RR")
    against = {row["system"]: row["against"] for row in rows("significance") if row["measure"] == "MRR"}
    assert against["BM25 (depth 4)"] == against["Perfect (depth 4)"] == "Lazy (depth 4)"
    pairs = {(row["system"], row["against"]): row for row in rows("pairs") if row["measure"] == "MRR"}
    values = {name: [float(row["RR"]) for row in rows("queries") if row["system"] == name] for name in table("MRR")}
    assert len(pairs) == 15
    expected = stats.ttest_rel(values["Perfect (depth 4)"], values["BM25 (depth 2)"]).pvalue
    assert float(pairs["Perfect (depth 4)", "BM25 (depth 2)"]["p"]) == pytest.approx(expected)


def test_seeds_are_one_row_with_their_mean_and_spread():
    ask("abcabcaa")
    shuffling = "experiment.systems={Perfect: null, Lazy: {ranker: {passes: 2}}}"
    experiment(shuffling, "experiment.seeds=[1, 2, 3]", "experiment.measures=RR", "experiment.stability_queries=0")
    qrels = {str(n): {id: 1} for n, id in enumerate("abcabcaa")}
    runs = (ir_measures.read_trec_run(f"out/runs/mine/Lazy-seed-{seed}.run") for seed in (1, 2, 3))
    scores = [100 * ir_measures.RR.calc_aggregate(qrels, run) for run in runs]
    mean, spread = np.mean(scores), np.std(scores, ddof=1)
    assert spread > 0 and list(table("MRR")) == ["BM25", "Lazy"]
    assert list(map(float, list(rows("seeds")[0].values())[3:])) == pytest.approx([mean, spread, *scores])
    assert f"{mean:.2f} \u00b1 {spread:.2f}" in (text := Path("out/tables.md").read_text())
    assert "8 clusters of queries and 3 seeds" in text


def test_an_edit_redoes_only_what_depends_on_it_and_deletes_nothing(models, caplog):
    def after(old, new, *options):
        Path("mine.py").write_text(OWN.replace(old, new))
        sys.modules.pop("mine", None)
        sets = "--set=experiment.systems.Mine={ranker: {kind: 'mine:ByLength'}, summarizer: {kind: whole}}"
        assert main(["experiment", "--config=recipe.yaml", "--output=out", sets, *options]) == 0
        return "".join(read_run("out/runs/mine/Mine.run")["1"])

    assert after("", "") == "bacd"
    calls, stored = [len(model.batches) for model in models.values()], set(Path("out/work").rglob("*.tsv"))
    assert after("sign=1", "sign=-1") == "dcab" and "mine.py changed" in caplog.text
    assert after("sign=1", "sign=0.5", "--keep") == "dcab"
    assert after("", "") == "bacd"
    assert calls == [len(model.batches) for model in models.values()] and stored < set(Path("out/work").rglob("*.tsv"))
    assert "mine.py" in yaml.safe_load(Path("out/resolved.yaml").read_text())["experiment"]["systems"]["Mine"]["code"]


def test_provenance_has_the_commit_and_whether_the_tree_was_dirty():
    def git(*words):
        who = "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
        return subprocess.run(["git", *who, *words], check=True, capture_output=True, text=True).stdout.strip()

    def recorded():
        experiment("experiment.systems={Perfect: null, Lazy: null}")
        return yaml.safe_load(Path("out/resolved.yaml").read_text())["commits"]["current folder"]

    assert recorded() is None
    for words in (["init"], ["add", "recipe.yaml"], ["commit", "-m", "Start"]):
        git(*words)
    assert recorded() == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    Path("recipe.yaml").write_text(f"{RECIPE}  title: Edited")
    assert recorded() == {"commit": git("rev-parse", "HEAD"), "dirty": True}


@pytest.mark.parametrize("timed", ["true", "false"])
def test_a_part_that_breaks_its_contract_is_named_and_nothing_of_it_is_stored(timed, capsys):
    Path("mine.py").write_text(OWN.replace("in chances]", "in chances[1:]]"))
    systems = "{Lazy: null, Perfect: {summarizer: {kind: whole}, ranker: {kind: 'mine:ByLength'}}}"
    experiment(f"experiment.systems={systems}", f"experiment.timed={timed}", status=1)
    assert "(mine:ByLength) broke its contract" in capsys.readouterr().err
    assert [path.parts[2] for path in Path("out/work").rglob("*.tsv")] == ["first-stage"]


def test_a_hosted_models_tokens_are_as_its_server_counts_them():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            counts = {"prompt_tokens": 900, "completion_tokens": 70}
            self.wfile.write(json.dumps({"choices": [{"message": {"content": "[1]"}}], "usage": counts}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        model = f"{{kind: chat, name: hosted, addresses: ['127.0.0.1:{server.server_port}']}}"
        experiment(f"experiment.systems={{Lazy: null, Perfect: {{ranker: {{model: {model}}}}}}}")
        server.shutdown()
    assert table("tokens")["Perfect"][2:] == ["900", "70"]


def test_a_models_labels_are_called_that():
    Path("beir/model-labelled.json").write_text("{}")
    experiment("experiment.systems={Perfect: null, Lazy: null}")
    assert "mine is model-labelled" in Path("out/report.html").read_text()
    assert "3 of mine (model-labelled)" in Path("out/tables.tex").read_text()
