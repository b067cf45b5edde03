"""Plain text for the terminal."""

from collections.abc import Iterable

import typer


def print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    """Print with control characters spelt out: names come from files, and must not steer the terminal."""
    for line in lines:
        typer.echo("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line), err=err)


def table_lines(title: str, header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> list[str]:
    """An empty line, a title, and aligned columns."""
    cells = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in cells]
    return ["", title, *(aligned if len(cells) > 1 else ["  none"])]
