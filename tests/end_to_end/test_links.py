"""Every link in the manual leads somewhere, and the README leads to every page."""

import re
from collections import Counter

import pytest
from markdown_it import MarkdownIt

from tests.pages import PAGES, ROOT


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def links_of(page):
    """The file and the anchor of each link or picture within the project."""
    for token in (child for block in tokens_of(page) for child in block.children or ()):
        target = token.attrs.get("href") or token.attrs.get("src")
        if target and "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page.resolve(), anchor


def anchors_of(page):
    """As GitHub makes them of the headings."""
    tokens, seen = tokens_of(page), Counter()
    for number, token in enumerate(tokens):
        if token.type == "heading_open":
            slug = re.sub(r"[^\w -]", "", tokens[number + 1].content.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def broken_links(page):
    return [
        f"{path.name}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_resolve(page):
    assert broken_links(page) == []


def test_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert {page.resolve() for page in pages} - {path for path, _ in links_of(readme)} == set()


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `b.c`, d\n# b.c d\n[1](#bc-d) [2](a.md#bc-d-1) [3](#e) ![4](f.svg)\n```\n# e\n[5](g)\n```\n")
    assert broken_links(page) == ["a.md#e", "f.svg#"]
