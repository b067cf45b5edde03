"""A class that is used outside its package shares its name with no other."""

import ast
from collections import defaultdict

from tests.support import ROOT


def test_a_class_name_that_crosses_a_package_has_one_meaning():
    homes, crossing = defaultdict(list), set()
    for path in (ROOT / "workbench").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(".".join(parts))
            elif isinstance(node, ast.ImportFrom) and node.module.split(".")[:2] != list(parts[:2]):
                crossing |= {(name.name, node.module) for name in node.names}
    crossed = {name for name, module in crossing if module in homes[name]}
    assert "Job" in crossed
    assert {name: homes[name] for name in crossed if len(homes[name]) > 1} == {}
