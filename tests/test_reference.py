"""The generated pages are current and whole."""

import re

import pytest

import workbench as wb
from docs.generate import names_by_task, reference_page, tables_page
from tests.support import ROOT


@pytest.mark.parametrize(("page", "write"), [("reference.md", reference_page), ("tables.md", tables_page)])
def test_the_page_is_current(page, write):
    is_current = (ROOT / "docs" / page).read_text("utf-8") == write()
    assert is_current, f"docs/{page} is out of date. Run: python docs/generate.py"


def test_every_public_name_has_one_entry_under_its_task():
    assert sorted(re.findall(r"^\| \[`(\w+)`\]", reference_page(), re.MULTILINE)) == sorted(wb.__all__)
    tasks = names_by_task()
    assert all(tasks.values())
    assert {"read_sacct", "plot_wait_times", "SchedulerHistory"} < set(tasks["Study a scheduler's history"])


def test_tables_list_their_columns_and_each_link_has_a_heading():
    page = tables_page()
    links = page.partition("## `fabric.links`")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)`", links, re.MULTILINE) == wb.clos(4, 2).links.columns
    assert "| `capacity_gbps` (required) | number |" in links
    anchors = re.findall(r"\]\(#(.*?)\)", page)
    assert len(set(anchors)) == len(anchors) == page.count("\n## ")
