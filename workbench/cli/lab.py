"""`workbench lab`: JupyterLab, open on the first example notebook."""

import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

from workbench.errors import WorkbenchError
from workbench.files import replacing
from workbench.wording import counted

_PACKAGE = Path(__file__).parent.parent
_DEFAULT_FOLDER = Path("workbench-examples")


def lab(
    context: typer.Context,
    folder: Annotated[
        Path | None,
        typer.Option(
            help=f"Where to copy the examples and work. By default a checkout itself, and else ./{_DEFAULT_FOLDER}."
        ),
    ] = None,
) -> None:
    """Open JupyterLab on the first example notebook.

    Examples that the folder lacks are copied into it; files that it has are never replaced. Other options, such as
    --no-browser or --port=8890, go to JupyterLab.
    """
    from jupyterlab.labapp import main as start_jupyterlab

    from workbench.engine.cache import enable_compilation_cache

    installed = (_PACKAGE / "examples").is_dir()
    examples = _PACKAGE / "examples" if installed else _PACKAGE.parent
    folder = (folder or (_DEFAULT_FOLDER if installed else examples)).expanduser().resolve()
    if copied := copy_examples(examples, folder):
        typer.echo(f"Copied {counted(copied, 'example file')} to {folder}.")
    enable_compilation_cache()
    first = min(path.name for path in (examples / "notebooks").glob("01-*.ipynb"))
    options = [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/notebooks/{first}", *context.args]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # As in most containers.
        options.append("--allow-root")
    start_jupyterlab(options)


def copy_examples(examples: Path, folder: Path) -> int:
    """Copy the example notebooks and data that `folder` lacks, and count them."""
    offered = [path.relative_to(examples) for name in ("notebooks", "data") for path in (examples / name).rglob("*")]
    wanted = [
        path
        for path in offered
        if (examples / path).is_file()
        and not any(part.startswith((".", "__")) for part in path.parts)
        and not os.path.lexists(folder / path)
    ]
    for path in wanted:
        try:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WorkbenchError(
                f"Cannot make {folder / path.parent}: {error.strerror}. Give another --folder."
            ) from None
        with replacing(folder / path) as temporary:
            shutil.copyfile(examples / path, temporary)
    return len(wanted)
