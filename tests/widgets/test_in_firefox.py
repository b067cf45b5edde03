"""A short pass in Debian's Firefox: a notebook's figures stay, and each widget agrees with its code."""

from importlib.metadata import version

import pytest

from tests.support import ROOT, require
from tests.widgets.lab import notebook_in_lab
from tests.widgets.test_notebooks_in_lab import NOTEBOOKS, read_through
from tests.widgets.test_random_use_in_lab import use_at_random
from workbench.cli.lab import copy_examples

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    # Later ones open each page with a command, emulation.setMediaFeaturesOverride, that Firefox ESR lacks.
    require(int(version("playwright").split(".")[1]) < 65, "A Playwright before 1.65")
    folder = tmp_path_factory.mktemp("lab")
    copy_examples(ROOT, folder)
    with notebook_in_lab(folder, browser="firefox-esr") as notebook:
        yield notebook


@pytest.mark.parametrize("subject", ["explorer", "what_if", "diff_viewer", "sharp_browser", "scheduler_browser"])
def test_the_page_agrees_with_its_code(notebook, subject):
    use_at_random(notebook, subject, 6)


def test_figures_stay(notebook):
    # In Firefox, a figure that is scrolled out of sight keeps its width until the next resize or change of tab.
    read_through(notebook, next(name for name in NOTEBOOKS if name.startswith("03")), refits_out_of_sight=False)
