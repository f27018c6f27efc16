"""Every relative link in every Markdown file leads to a file, and to a heading if it names one."""

import os
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from lab.processes import CHECKOUT

MARKDOWN = MarkdownIt().enable("table")


def pages(root):
    """Hidden folders hold virtual environments and tools, with manuals of their own."""
    for folder, children, names in os.walk(root):
        children[:] = [name for name in children if not name.startswith(".")]
        yield from (Path(folder, name) for name in names if name.endswith(".md"))


def anchors(page):
    """As GitHub makes them: no punctuation, and a number after a heading that repeats."""
    tokens, seen = MARKDOWN.parse(page.read_text()), Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(part.content for part in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def broken_links(page):
    for token in MARKDOWN.parse(page.read_text()):
        for part in token.children or ():
            link = part.attrs.get("href") or part.attrs.get("src")
            if link and not resolves(page, urlsplit(link)):
                yield link


def resolves(page, url):
    if url.scheme or url.netloc:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if url.fragment and target.suffix == ".md" and target.exists():
        return unquote(url.fragment) in anchors(target)
    return target.exists()


@pytest.mark.parametrize(
    "page", sorted(pages(CHECKOUT)), ids=lambda page: str(page.relative_to(CHECKOUT))
)
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_broken_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `max_load` key, today\n## Twice\n## Twice\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n"
        "[a](other.md#the-max_load-key-today) [b](other.md#twice-1) [c](#top) [d](https://x.example)\n"
        "[e](gone.md) [f](other.md#top) ![g](gone.png)\n\n"
        "| Table |\n|---|\n| [h](#comment) |\n\n"
        "```sh\n# comment\n[i](in-code.md)\n```\n"
    )
    assert sorted(pages(tmp_path)) == [tmp_path / "other.md", page]
    assert list(broken_links(page)) == ["gone.md", "other.md#top", "gone.png", "#comment"]
