import json
import subprocess
import sys

import pytest

import workbench as wb
from tests.support import ROOT, require


def test_oversized_input_is_refused_before_memory_is_taken():
    require(sys.platform == "linux", "A memory cap")
    ran = subprocess.run([sys.executable, "-m", "tests.foundation.oversized"], cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    outcomes = dict(json.loads(line) for line in ran.stdout.splitlines())
    assert "a billion flows" in outcomes
    assert {name: text for name, text in outcomes.items() if not text.startswith("LimitError")} == {}


def test_a_refusal_says_how_to_raise_the_limit():
    earlier = wb.set_limits(nodes=10)
    with pytest.raises(wb.LimitError, match=r"past the nodes limit of 10\b.*wb\.set_limits\(nodes="):
        wb.clos(16)
    wb.set_limits(**earlier)
    assert len(wb.clos(16).endpoints) == 16


@pytest.mark.parametrize(("change", "message"), [({"flow": 1}, "Did you mean 'flows'"), ({"flows": 0}, "at least 1")])
def test_a_bad_change_changes_nothing(change, message):
    earlier = wb.set_limits()
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.set_limits(nodes=5, **change)
    assert wb.set_limits() == earlier


def test_the_manual_states_every_limit():
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    assert [name for name, value in wb.set_limits().items() if f"| `{name}` | {value:,} |" not in page] == []
