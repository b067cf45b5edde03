import re
import shutil
import subprocess
import sys

import pytest

import workbench as wb
from tests.support import ROOT


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """A copy of the docs folder's script, with the pages that it writes from today's source."""
    root = tmp_path_factory.mktemp("reference")
    (root / "docs").mkdir()
    (root / "workbench").symlink_to(ROOT / "workbench")
    shutil.copy(ROOT / "docs" / "generate.py", root / "docs")
    done = subprocess.run([sys.executable, root / "docs" / "generate.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return root / "docs"


@pytest.mark.parametrize("page", ["reference.md", "tables.md"])
def test_the_page_is_current(fresh, page):
    current = (ROOT / "docs" / page).read_bytes() == (fresh / page).read_bytes()
    assert current, f"docs/{page} is out of date. Run: python docs/generate.py"


def test_every_public_name_has_one_entry_with_its_signature(fresh):
    page = (fresh / "reference.md").read_text("utf-8")
    assert sorted(re.findall(r"^### `wb\.(\w+)`", page, re.MULTILINE)) == sorted(wb.__all__)
    assert 'wb.write_fabric(fabric, path, format="onex") -> Path' in page
    assert '- `.add_table(table, title="Table", *, rows=15)`: ' in page


def test_tables_list_their_columns_and_each_link_has_a_heading(fresh):
    page = (fresh / "tables.md").read_text("utf-8")
    links = page.partition("## `fabric.links`")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)`", links, re.MULTILINE) == wb.clos(4, 2).links.columns
    assert "| `capacity_gbps` (required) | number |" in links
    anchors = re.findall(r"\]\(#(.*?)\)", page)
    assert len(set(anchors)) == len(anchors) == page.count("\n## ")
