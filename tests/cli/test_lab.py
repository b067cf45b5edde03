import sys

import pytest

import workbench as wb
from tests.cli.served import first_page, served
from workbench.cli.lab import copy_examples


@pytest.fixture
def examples(tmp_path):
    names = [
        "notebooks/01-a.ipynb",
        "notebooks/.ipynb_checkpoints/01-a.ipynb",
        "data/deep/ibnetdiscover",
        "data/b.yaml",
    ]
    for name in [*names, "data/generate/__pycache__/c.pyc", "README.md"]:
        path = tmp_path / "examples" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("example")
    return tmp_path / "examples"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_missing_examples_are_copied_and_edits_are_kept(examples, tmp_path):
    folder = tmp_path / "mine"
    assert copy_examples(examples, folder) == 3
    (folder / "notebooks" / "01-a.ipynb").write_text("edited")
    (folder / "data" / "b.yaml").unlink()
    assert copy_examples(examples, folder) == 1
    assert contents(folder) == {
        "notebooks/01-a.ipynb": "edited",
        "data/b.yaml": "example",
        "data/deep/ibnetdiscover": "example",
    }


def test_a_checkout_is_left_as_it_is(examples):
    assert copy_examples(examples, examples) == 0


def test_a_folder_that_cannot_be_made(examples):
    with pytest.raises(wb.WorkbenchError, match="Give another --folder"):
        copy_examples(examples, examples / "README.md")


def test_lab_opens_on_the_first_notebook(tmp_path):
    with served([sys.executable, "-m", "workbench", "lab", "--folder", "my notebooks"], tmp_path) as lab:
        notebook = first_page(lab)
        assert notebook.startswith("notebooks/01-")
        assert lab.get(f"/api/contents/{notebook}").json()["type"] == "notebook"
        lab.cookies.clear()
        assert lab.get("/api/contents", headers={"Authorization": ""}).status_code == 403
    assert (tmp_path / "my notebooks" / "data" / "small.infra.yaml").is_file()
