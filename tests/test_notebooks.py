"""Every notebook runs from top to bottom, in a copy of the examples as `workbench lab` makes one."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT
from workbench.cli.lab import copy_examples

NOTEBOOKS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))


def test_the_first_notebook_is_there():
    assert NOTEBOOKS[0].startswith("01-")


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebook_runs(name, tmp_path):
    copy_examples(ROOT, tmp_path)
    notebook = nbformat.read(tmp_path / "notebooks" / name, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "Notebooks are committed without outputs."
    assert notebook.metadata.kernelspec.name == "python3"

    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    outputs = [output for cell in cells for output in cell.outputs]
    assert any(output.output_type in ("execute_result", "display_data") for output in outputs)
    printed = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert "Traceback" not in printed
    assert "Warning:" not in printed
