"""The manual's examples are run where a CPU and a few seconds are enough, and are otherwise checked."""

import ast
import functools
import itertools
import json
import re
import shlex
import string
import sys
import textwrap
from pathlib import Path

import pytest

from sumrank_jax.cli import _parser, main
from sumrank_jax.core.recipes import SECTIONS, load_recipe, read_recipe
from sumrank_jax.core.settings import Settings
from sumrank_jax.experiments.plan import Plan
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.serving.settings import ServeSettings
from sumrank_jax.training.settings import TrainSettings
from tests import sample_files

ROOT = Path(__file__).parents[2]
MANUAL = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
OTHER_PAGES = ["CHANGELOG.md", *(str(path.relative_to(ROOT)) for path in ROOT.glob("sumrank_jax/adapters/*/*.md"))]
CODE = re.compile(r"^```(?P<language>\w*)\n(?P<fenced>(?s:.*?))^```|(?<=\n\n)(?P<indented>(?: {4}.*\n)+)", re.MULTILINE)


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return CODE.sub("", text(page))


def blocks(page):
    """(language, code) of each code block. An indented block counts as shell."""
    return [(m["language"] or "sh", m["fenced"] or textwrap.dedent(m["indented"])) for m in CODE.finditer(text(page))]


def code_in(page, language):
    return [code for each, code in blocks(page) if each == language]


def commands(script):
    """The arguments of each `sumrank` command in a shell script."""
    variables = {}
    for line in script.replace("\\\n", " ").splitlines():
        words = [string.Template(word).safe_substitute(variables) for word in shlex.split(line, comments=True)]
        if len(words) == 1 and "=" in words[0]:
            variables.update([words[0].split("=", 1)])
        for _, command in itertools.groupby(words, {"&&", "|", ">"}.__contains__):
            if "sumrank" in (command := list(command)):
                yield command[command.index("sumrank") + 1 :]


def save_named_recipe(code):
    """A recipe whose first line is `# NAME.yaml` is one that the reader is told to save."""
    if name := re.match(r"# (\S+\.yaml)\n", code):
        Path(name[1]).write_text(code)


def check_recipe(recipe, overrides=()):
    values = read_recipe(recipe, overrides)
    if "experiment" in values:  # its systems may complete the pipeline
        assert Plan.load(recipe, overrides).systems()
    elif values.keys() - set(SECTIONS):
        load_recipe(PipelineSettings, recipe, overrides)
    TrainSettings.load(recipe, overrides)
    load_recipe(ServeSettings, recipe, overrides, "serve")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])  # a recipe's own parts add the current folder
    yield tmp_path
    sys.modules.pop("my_reward", None)


@pytest.fixture(scope="module", autouse=True)
def quick_pipelines():
    """To save time, a reader scores one block of each document, and the LLM stages after a shortlist are left out."""
    one_block = ["ranker={blocks: 1, reread: [], multilingual: null}"]
    reader, build = load_recipe(PipelineSettings, "reader", one_block), functools.cache(PipelineSettings.build)

    def quick(settings):
        first = (settings.shortlist or settings).ranker
        if first.kind != "reader":
            return build(settings)
        return build(reader.model_copy(update={"ranker": reader.ranker.model_copy(update={"model": first.model})}))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PipelineSettings, "build", quick)
        yield


@pytest.mark.parametrize("page", MANUAL + OTHER_PAGES)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], link


@pytest.mark.parametrize("page", MANUAL)
def test_commands_and_recipes_are_valid(page, folder):
    (folder / "benchmarks").symlink_to(ROOT / "benchmarks")
    (folder / "my_reward.py").write_text(code_in("docs/extending.md", "python")[0])
    for language, code in blocks(page):
        if language == "yaml":
            save_named_recipe(code)
            Path("example.yaml").write_text(code)
            check_recipe("example.yaml")
        elif language == "sh":
            for arguments in map(_parser().parse_args, commands(code)):
                if "config" in arguments:
                    check_recipe(arguments.config, arguments.overrides)
        elif language == "python":
            ast.parse(code)
        elif language == "json":
            assert all(map(json.loads, code.splitlines()))
        else:
            assert language == "text"
    for override in re.findall(r"`--set '?((?!key=|experiment\.)[^`']+)'?`", prose(page)):
        check_recipe("default", [override])


def setting_names(kind=Settings):
    own = set(kind.model_fields) if kind.__module__.startswith("sumrank_jax.") else set()
    return own.union(*map(setting_names, kind.__subclasses__()))


def test_every_setting_is_documented():
    code = " ".join(code for page in MANUAL for code in re.findall(r"`([^`\n]+)`", prose(page)))
    assert not setting_names() - set(re.findall(r"\w+", code))


def test_tables_of_defaults_list_only_real_settings():
    listed = set()
    for page in sorted(set(MANUAL) - {"docs/integrations.md"}):  # that page lists constructors' arguments
        for table in re.findall(r"(?:^\|.*\n)+", prose(page), re.MULTILINE):
            header, _, *rows = ([cell.strip() for cell in row.split("|")] for row in table.splitlines())
            if "default" in header:
                keys = " ".join(row[header.index("default") - 1] for row in rows)
                listed.update(name for key in re.findall(r"`([\w.]+)`", keys) for name in key.split("."))
    assert listed and not listed - setting_names()


def run_python(page, **names):
    for code in code_in(page, "python"):
        exec(compile(code, page, "exec"), names)
    return names


# test_integrations.py runs the examples of integrations.md, and serving/test_http.py runs Cohere's client.


def test_the_readme_ranks(folder):
    names = run_python("README.md", documents=["Ada kept the lighthouse for years."])
    assert names["hit"].summary in names["hit"].document.text


def test_the_python_api_puts_each_answer_first(folder):
    assert [ranking[0].id for ranking in run_python("docs/python.md")["rankings"]] == ["b", "0"]


def test_files_and_prepared_candidates_are_read(folder, capsys):
    Path("lease.pdf").write_bytes(sample_files.pdf("No pets."))
    assert main(["prepare", "--data", "toy", "--output", "candidates/dl19"]) == 0
    assert run_python("docs/data.md")["candidates"].judgments
    assert "note.txt [{'line': 1}]\nlease.pdf [{'page': 1}]" in capsys.readouterr().out


def test_the_engine_generates(folder):
    completion = run_python("docs/models.md")["completion"]
    assert len(completion.tokens) == len(completion.logprobs) > 0


def test_the_tutorial_prints_what_it_shows(folder, capsys):
    def opening(output):
        """The top file, or a table's header. Scores and quotes vary with the CPU and with Python's version."""
        return re.findall(r"[A-Za-z]+", output)[:4]

    names, tiny_model = {}, f"--set=train.reader.model={ROOT}/tests/checkpoints/cross-encoder"
    for language, code in blocks("docs/tutorial.md"):
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            save_named_recipe(code)
        elif language == "sh":
            for command in commands(code):
                assert main([*command, tiny_model] if command[0] == "train" else command) == 0
        else:
            assert opening(capsys.readouterr().out) == opening(code)
