"""A short pass in Debian's Firefox: a notebook's figures stay, and each widget agrees with its code."""

import pytest

from tests.support import ROOT
from tests.widgets.lab import notebook_in_lab
from tests.widgets.test_notebooks_in_lab import NOTEBOOKS, read_through
from tests.widgets.test_random_use_in_lab import use_at_random
from workbench.cli.lab import copy_examples

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    copy_examples(ROOT, folder)
    with notebook_in_lab(folder, browser="firefox-esr") as notebook:
        yield notebook


@pytest.mark.parametrize("subject", ["explorer", "what_if", "diff_viewer", "sharp_browser", "scheduler_browser"])
def test_the_page_agrees_with_its_code(notebook, subject):
    use_at_random(notebook, subject, 6)


def test_figures_stay(notebook):
    read_through(notebook, next(name for name in NOTEBOOKS if name.startswith("03")))
