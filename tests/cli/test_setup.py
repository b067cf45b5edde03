"""The three lists of dependencies agree, and start.py refuses what it does not know before it installs anything."""

import ast
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import workbench as wb
from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


@pytest.mark.parametrize("python", ["3.11.7", "3.13.0"])
def test_every_dependency_has_a_pin_that_it_allows(python):
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    assert not any(pin.url for pin in pins)
    versions = {
        pin.name: str(pin.specifier).removeprefix("==")
        for pin in pins
        if not pin.marker or pin.marker.evaluate({"python_full_version": python})
    }
    extras = [PROJECT["optional-dependencies"][name] for name in ("server", "export", "dask", "test", "docs", "dev")]
    for needed in (Requirement(text) for group in (PROJECT["dependencies"], *extras) for text in group):
        if needed.name != PROJECT["name"]:
            assert versions[canonicalize_name(needed.name)] in needed.specifier, needed


def test_conda_has_every_dependency_from_conda_forge_alone():
    environment = yaml.safe_load((ROOT / "environment.yml").read_text(encoding="utf-8"))
    assert environment["channels"] == ["conda-forge", "nodefaults"]
    listed = {item.replace("_", "-") for item in environment["dependencies"] if isinstance(item, str)}
    assert set(PROJECT["dependencies"]) - listed == set()


def imported_names():
    for path in (ROOT / "workbench").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_public_names_of_declared_dependencies_are_imported():
    extras = [PROJECT["optional-dependencies"][name] for name in ("server", "export", "dask")]
    declared = {Requirement(text).name for group in (PROJECT["dependencies"], *extras) for text in group}
    providers = packages_distributions()
    for name in set(imported_names()):
        package, *inside = name.split(".")
        assert package == "workbench" or not any(part.startswith("_") for part in inside), name
        if package not in ("workbench", *sys.stdlib_module_names):
            assert declared & set(map(canonicalize_name, providers[package])), name


def test_the_version_is_one_that_pip_understands():
    assert Version(wb.__version__) > Version("0.1.0")


def test_start_explains_itself(tmp_path):
    shutil.copy(ROOT / "start.py", tmp_path)
    ran = subprocess.run([sys.executable, "-I", "-S", tmp_path / "start.py", "lba"], capture_output=True, text=True)
    assert ran.returncode == 1
    assert "python start.py lab" in ran.stderr
    assert not (tmp_path / ".venv").exists()
