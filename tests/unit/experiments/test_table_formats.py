import csv
import io
import re

import pytest
from markdown_it import MarkdownIt

from sumrank_jax.experiments.formats import Number, Table, comma_separated, latex, markdown

TEXTS = [
    "=SUM(A1)",
    " @x",
    "+1",
    "-2",
    "\tx",
    'a,"b"\nc',
    "a | b",
    "<b>x</b> &amp;",
    "*[x](y)* `z` \\",
    "~~a~~ _b_",
    "长城",
]


def table(text):
    return Table("name", "title", "", [text, "value"], [[text, Number(-1.5, mark="\u2193")]])


@pytest.mark.parametrize("text", TEXTS)
def test_markdown_shows_the_text(text):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown(table(text)))
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    shown = " ".join(text.split())
    assert cells == [[("text", each)] for each in ("title", shown, "value", shown, "-1.50\u2193")]


@pytest.mark.parametrize("text", TEXTS)
def test_csv_has_bare_numbers_and_no_formula(text):
    field = f"'{text}" if text in TEXTS[:5] else text
    assert list(csv.reader(io.StringIO(comma_separated(table(text))))) == [[field, "value"], [field, "-1.5"]]


def test_latex_has_no_command_from_the_text():
    escaped = (
        r"{[}a{]} \textbackslash{}input\{x\} 5\% \& \$\#\_\textasciicircum{}\textasciitilde{} "
        r"\textless{}\textbar{}\textgreater{} -{}-"
    )
    assert rf"{escaped} & -1.50$\downarrow$ \\" in latex(table("[a] \\input{x} 5%\n\n& $#_^~ <|> --")).splitlines()


def test_a_long_latex_table_is_split_to_fit_its_pages():
    floats = latex(Table("name", "title", "", ["n"], [[n] for n in range(100)])).split(r"\end{table*}")
    rows = [re.findall(r"^(\d+) \\\\$", each, re.MULTILINE) for each in floats]
    assert [int(n) for each in rows for n in each] == list(range(100)) and max(map(len, rows)) <= 40
