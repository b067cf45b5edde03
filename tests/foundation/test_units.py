import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench import checks, units, wording


@pytest.mark.parametrize(
    ("size", "size_bytes"),
    [(7, 7), ("512", 512), ("1GB", 1e9), ("1GiB", 2**30), ("1G", 2**30), (" 1.5\u00a0kb ", 1500), ("1e3 bytes", 1000)],
)
def test_sizes(size, size_bytes):
    assert units.parse_size(size) == size_bytes


@pytest.mark.parametrize("size", ["1Gb", "1,000", "-1", "GB", "1e999", "", -1, math.nan, math.inf, True, None])
def test_bad_sizes(size):
    with pytest.raises(wb.WorkbenchError):
        units.parse_size(size)


@pytest.mark.parametrize(("ratio", "value"), [(3, 3), ("3", 3), ("2:1", 2), ("3 : 2", 1.5), ("1:4", 0.25)])
def test_ratios(ratio, value):
    assert units.parse_ratio(ratio) == value


@pytest.mark.parametrize("ratio", [0, "0:1", "1:0", "-2:-1", "2:1:1", "nan", "2:", None])
def test_bad_ratios(ratio):
    with pytest.raises(wb.WorkbenchError, match="ratio"):
        units.parse_ratio(ratio)


@pytest.mark.parametrize(
    "guid",
    ["0X2C90300A1B2C3", "S-0002c90300a1b2c3", "0002:c903:00a1:b2c3", 0x2C90300A1B2C3, np.uint64(0x2C90300A1B2C3)],
)
def test_guids(guid):
    assert units.parse_guid(guid) == "0x0002c90300a1b2c3"


@pytest.mark.parametrize("guid", ["", "0x", "0x" + "1" * 17, "leaf", -1, 2**64, 1.0, True, None])
def test_bad_guids(guid):
    with pytest.raises(wb.WorkbenchError, match="not a GUID"):
        units.parse_guid(guid)


@pytest.mark.parametrize("value", [0, 1.5, math.nan, math.inf, "1", True])
def test_bad_whole_numbers(value):
    with pytest.raises(wb.WorkbenchError, match="hosts must be a whole number"):
        checks.whole_number(value, "hosts")


@given(st.text("0123456789.:eE+-xkKGiBb n", max_size=8), st.sampled_from([units.parse_size, units.parse_ratio]))
def test_any_text_is_a_finite_number_or_a_workbench_error(text, parse):
    with suppress(wb.WorkbenchError):
        assert 0 <= parse(text) < math.inf


@given(st.floats(1, 1e17))
def test_a_formatted_size_reads_back_to_four_digits(size_bytes):
    assert units.parse_size(units.format_bytes(size_bytes)) == pytest.approx(size_bytes, rel=5.1e-4)


def test_formats():
    assert [units.format_seconds(seconds) for seconds in (0, 0.012346, 7200, 2e-6)] == [
        "0 s",
        "12.35 ms",
        "2 h",
        "2 µs",
    ]
    assert units.format_seconds(90) == "1.5 min"
    assert units.format_bytes(2**30) == "1.074 GB"
    assert [units.format_gbps(gbps) for gbps in (0.5, 12800)] == ["0.5 Gb/s", "12.8 Tb/s"]


@pytest.mark.parametrize(
    ("count", "noun", "text"),
    [
        (1, "entry", "1 entry"),
        (0, "host", "0 hosts"),
        (1024, "switch", "1,024 switches"),
        (2, "entry", "2 entries"),
        (2, "key", "2 keys"),
    ],
)
def test_a_noun_agrees_with_its_count(count, noun, text):
    assert wording.counted(count, noun) == text
