"""The three lists of dependencies agree, and start.py refuses what it does not know before it installs anything."""

import shutil
import subprocess
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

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
    extras = [PROJECT["optional-dependencies"][name] for name in ("server", "export", "dask", "test", "dev")]
    for needed in (Requirement(text) for group in (PROJECT["dependencies"], *extras) for text in group):
        if needed.name != PROJECT["name"]:
            assert versions[canonicalize_name(needed.name)] in needed.specifier, needed


def test_conda_has_every_dependency_from_conda_forge_alone():
    environment = yaml.safe_load((ROOT / "environment.yml").read_text(encoding="utf-8"))
    assert environment["channels"] == ["conda-forge", "nodefaults"]
    listed = {item.replace("_", "-") for item in environment["dependencies"] if isinstance(item, str)}
    assert set(PROJECT["dependencies"]) - listed == set()


def test_start_explains_itself(tmp_path):
    shutil.copy(ROOT / "start.py", tmp_path)
    ran = subprocess.run([sys.executable, "-I", "-S", tmp_path / "start.py", "lba"], capture_output=True, text=True)
    assert ran.returncode == 1
    assert "python start.py lab" in ran.stderr
    assert not (tmp_path / ".venv").exists()
