"""The manual's worked examples run, and print what it says that they print."""

import re

import pytest

import workbench as wb
from docs.worked import ROOT, pages, run
from workbench.cli.lab import copy_examples

MARKDOWN = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.name)
def test_worked_examples(page, tmp_path, monkeypatch):
    copy_examples(ROOT, tmp_path)
    monkeypatch.chdir(tmp_path)
    for block, printed, shown in run(page):
        assert printed == (block.printed or ""), block.code
        if block.picture:
            assert shown is not None, block.code
            assert (page.parent / block.picture).exists(), "Draw it with: python -m docs.draw"


def test_the_readme_and_the_tutorial_are_among_them():
    assert {"README.md", "tutorial.md"} <= {page.name for page in pages()}


@pytest.mark.parametrize("page", MARKDOWN, ids=lambda page: page.name)
def test_the_names_and_files_that_a_page_mentions_exist(page):
    text = page.read_text(encoding="utf-8")
    names = set(re.findall(r"(?<![\w./])wb\.(\w+\b)(?!\*)", text))
    assert names - {*wb.__all__, "__version__"} == set()
    paths = set(re.findall(r"`((?:workbench|tests|benchmarks|data|docs)/[\w./-]+)`", text))
    assert [path for path in paths if not (ROOT / path).exists()] == []
