"""The makers' own clients against a started server. The generations share module names, so each has a venv."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, require

pytestmark = pytest.mark.slow

PACKAGES = {
    "0.0.1": ["onex-model==0.0.1"],
    "0.0.48": ["onex-model==0.0.48", "onex-dataflowapi==0.0.48", "onex-fabricapi==0.0.48"],
}


def client_python(version):
    """The Python of an environment with that generation's clients, which is built on first use."""
    folder = ROOT / f".venv-onex-{version}"
    python = folder / "bin" / "python"

    def succeeds(*command):
        return subprocess.run(command, capture_output=True).returncode == 0

    ready = (python.exists() and succeeds(python, "-c", "import onex_model, requests")) or (
        succeeds(sys.executable, "-m", "venv", "--clear", folder)
        and succeeds(python, "-m", "pip", "install", *PACKAGES[version], "requests")
    )
    require(ready, f"An environment with {' '.join(PACKAGES[version])}")
    return python


def answers_of(script, version, serving):
    python = client_python(version)
    with serving("--transport", "ideal") as url:
        done = subprocess.run(
            [python, Path(__file__).parent / "scripts" / script, url], capture_output=True, timeout=300
        )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_first_generation(serving):
    answers = answers_of("first_generation.py", "0.0.1", serving)
    # A gigabit over 50 Gb/s, across six links of 1 µs.
    assert answers["jct"] == 20_006
    assert answers["flow"] == ["send", 0, "left", "right", 20_006, 12]
    assert answers["stored"] == [2, ["right"]]
    status, body = answers["refusal"]
    assert status == 400
    assert "Did you mean 'right'?" in body["errors"][0]


def test_last_generation(serving):
    answers = answers_of("last_generation.py", "0.0.48", serving)
    # The fullest rack has 400 Gb/s of hosts at 4:1, and one uplink is dark half of the time.
    assert answers["status"] == "completed"
    assert answers["jct"] == [20_004, 10_004]
    assert answers["flow"] == ["left", 20_004, 125_000_000, 20_004, 8]
    assert (answers["state"], answers["workload"]) == ("stopped", "exchange")
    assert answers["hosts"] == ["left", "right", "sink"]
    status, body = answers["refusal"]
    assert status == 400
    assert "no port metrics" in body["errors"][0]["message"]
