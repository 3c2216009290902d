"""Checks the documentation's links, and its references to source files and settings."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from app.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def parse_page(path):
    return MarkdownIt().enable("table").parse(path.read_text())


def list_anchors(path):
    """Return the anchor that GitHub generates for each heading."""
    tokens = parse_page(path)
    return [
        re.sub(r"[^\w\- ]", "", tokens[index + 1].content.lower()).replace(" ", "-")
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    ]


def list_relative_links(path):
    children = [child for token in parse_page(path) for child in token.children or ()]
    links = [child.attrs.get("href") or child.attrs.get("src") for child in children]
    return [link for link in links if link and "://" not in link]


def is_resolvable(link, origin):
    filename, _, anchor = link.partition("#")
    target = origin.parent / filename if filename else origin
    return target.exists() and (not anchor or list_anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    assert [link for link in list_relative_links(page) if not is_resolvable(link, page)] == []


def test_documentation_paths_in_source_files_resolve():
    links = {
        link
        for package in ("app", "worker", "models", "benchmarks")
        for path in (ROOT / package).rglob("*")
        if path.suffix in {".py", ".js", ".html"}
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    }
    assert [link for link in links if not is_resolvable(link, ROOT / "README.md")] == []


def test_source_paths_in_the_architecture_page_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`((?:app|worker|models)/[\w/]+\.py)`", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_settings_table_lists_every_setting():
    text = (ROOT / "docs/configuration.md").read_text()
    first_column = " ".join(re.findall(r"^\| (.*?) \|", text, flags=re.MULTILINE))
    variables = [f"REID_{name.upper()}" for name in Settings.model_fields]
    assert [variable for variable in variables if f"`{variable}`" not in first_column] == []
