"""What tests need from outside the project: sample files, a browser, peer programs."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SAMPLES = Path(os.environ.get("WORKBENCH_SAMPLES", ROOT.parent / "shared" / "samples"))


def require(present, what):
    """Skip when something is absent, but fail in CI, where everything must be installed."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


def sample(relative):
    require((SAMPLES / relative).exists(), f"The sample {relative}")
    return SAMPLES / relative


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    require(path, f"The program {name}")
    return path
