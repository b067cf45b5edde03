"""Small synthetic inputs, each of a kind that users have."""

from tests.support import ROOT

FAULTS = ROOT / "tests" / "operations" / "faults"
DATA = ROOT / "data" / "operations"


def fault(name):
    return (FAULTS / name).read_text()


def warned(thing, words):
    return any(words in warning for warning in thing.warnings)
