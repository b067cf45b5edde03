"""The worked examples of the manual: a page's Python blocks, from its top to its last picture or printed output.

A `text` block just after a Python block is what that prints. A picture just after either shows its last expression.
"""

import ast
import io
import re
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent
_BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<printed>.*?)^```\n)?"
    r"(?:\n!\[[^\]]+\]\((?P<picture>[^)]+)\))?",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    code: str
    printed: str | None
    picture: str | None


def blocks_of(page: Path) -> list[Block]:
    blocks = [Block(*found.groups()) for found in _BLOCK.finditer(page.read_text(encoding="utf-8"))]
    while blocks and not (blocks[-1].printed or blocks[-1].picture):
        blocks.pop()
    return blocks


def pages() -> list[Path]:
    return [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if blocks_of(page)]


def run(page: Path) -> Iterator[tuple[Block, str, Any]]:
    """Each block with what it printed and its last expression's value. The working folder must hold data/."""
    names: dict[str, Any] = {}
    for block in blocks_of(page):
        tree, value = ast.parse(block.code), None
        last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(tree, page.name, "exec"), names)
            if isinstance(last, ast.Expr):
                value = eval(compile(ast.Expression(last.value), page.name, "eval"), names)
        yield block, printed.getvalue(), value
