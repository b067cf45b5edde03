"""The `workbench` command. Each subcommand is one function in its own file, and imports its machinery when it runs."""

import sys

import typer

from workbench.cli.lab import lab
from workbench.cli.record import record
from workbench.cli.report import report
from workbench.cli.run import run
from workbench.cli.serve import serve
from workbench.errors import WorkbenchError

app = typer.Typer(
    help="Design and run AI and HPC cluster networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would show local variables, which can hold credentials.
    rich_markup_mode=None,
)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(lab)
for command in (run, report, serve, record):
    app.command()(command)


def main() -> None:
    """Run the command line. Bad input prints its message and exits with status 1."""
    try:
        app(prog_name="workbench")
    except WorkbenchError as error:
        sys.exit(str(error))
