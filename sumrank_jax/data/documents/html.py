"""A web page's visible text, by inscriptis."""

import copy

import lxml.html
from inscriptis.css_profiles import STRICT_CSS_PROFILE
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from lxml import etree

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.records import Document

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_UNREAD = etree.XPath(
    "//body//*[self::nav or self::noscript or self::svg or self::select or @role='navigation'"
    " or (@hidden and @hidden!='until-found') or contains(translate(@style, ' ', ''), 'display:none')]"
)
# An entry in a table of contents: nothing but a link within the page, and perhaps more such entries.
_CONTENTS = etree.XPath(
    "//li[ .//a[starts-with(@href, '#')]"
    " and not(.//text()[normalize-space()][not(ancestor::a[starts-with(@href, '#')])])]"
)
_BLOCKS = tuple(tag for tag, style in STRICT_CSS_PROFILE.items() if style.display.name == "block")


def _config() -> ParserConfig:
    """Put a blank line around each block, to tell it from a wrapped line. List items have bullets instead."""
    css = copy.deepcopy(STRICT_CSS_PROFILE)
    for tag in set(_BLOCKS) - {"li"}:
        css[tag].margin_before = css[tag].margin_after = 1
    css["row"] = copy.copy(css["li"])
    return ParserConfig(css=css, annotation_rules={tag: ["heading"] for tag in _HEADINGS})


_CONFIG = _config()


def from_html(html: str) -> Document:
    """`metadata["sections"]` has each heading's offset and text. Menus and tables of contents are left out."""
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    if (tree := etree.fromstring(html.encode(), parser) if html.strip() else None) is None:
        return Document("", "", metadata={"sections": []})
    title = " ".join(tree.findtext("head/title", "").split())
    for element in _UNREAD(tree) + _CONTENTS(tree):
        element.drop_tree()
    etree.strip_attributes(tree, "style", "align")  # inscriptis would pad the text to the margins that they set
    _flatten_tables(tree)
    try:
        page = Inscriptis(tree, _CONFIG)
    except RecursionError:
        raise InputError("the page's tags are nested too deeply") from None
    text = page.get_text()
    blank = len(text) - len(text.lstrip("\n"))
    headings = [(each.start, " ".join(text[each.start : each.end].split())) for each in page.get_annotations()]
    sections = sorted([max(start - blank, 0), heading.strip("#¶ ")] for start, heading in headings if heading)
    return Document("", text[blank:].rstrip(), title, {"sections": sections})


def _flatten_tables(tree: lxml.html.HtmlElement) -> None:
    """A row becomes `| cell | cell |`. inscriptis would set cells side by side, and so interleave their lines."""
    for row in list(tree.iter("tr")):
        cells = list(row.iterchildren("td", "th"))
        if any(len(list(cell.iter(*_BLOCKS, "table"))) > 1 for cell in cells):
            continue  # a table that lays the page out
        row.tag, row.text = "row", "| "
        for cell in cells:
            cell.tail = " | "
            for element in list(cell.iter(*_BLOCKS, "br", "td", "th")):
                element.tag, element.text = "span", f" {element.text or ''}"
    for element in tree.iter("table", "caption", "tr", "td", "th"):
        element.tag = "div"
