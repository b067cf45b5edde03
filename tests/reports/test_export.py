import csv
import gzip
import io
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.reports.page.export import csv_text

FORMULAS = ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1+1", '=HYPERLINK("x","y")']


def cells(text):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(FORMULAS)])
def test_text_that_a_spreadsheet_would_run_gets_an_apostrophe(dtype):
    table = pl.DataFrame({"=name": pl.Series(FORMULAS, dtype=dtype), "'=name": -1.5})
    assert cells(csv_text(table)) == [["'=name", "'=name"], *([f"'{text}", "-1.5"] for text in FORMULAS)]


@given(st.lists(st.text(min_size=1).filter(lambda text: "\0" not in text), min_size=1, max_size=8))
def test_csv_reads_back_as_the_text_or_as_the_text_behind_an_apostrophe(texts):
    read = [row[0] for row in cells(csv_text(pl.DataFrame({"text": texts})))[1:]]
    assert all(cell in (text, f"'{text}") for cell, text in zip(read, texts, strict=True))
    assert not any(cell.lstrip(" \t\r\n").startswith(tuple("=+-@")) for cell in read)


def test_csv_holds_lists_structs_and_durations(tmp_path):
    table = pl.DataFrame({"path": [["=a", "é"], None], "who": [{"x": 1}] * 2, "wait": [timedelta(minutes=1), None]})
    content = gzip.decompress(wb.write_table(table, tmp_path / "t.CSV.gz").read_bytes())
    assert content.startswith(b"\xef\xbb\xbf")
    assert cells(content.decode())[1:] == [['["=a", "é"]', '{"x": 1}', "PT1M"], ["", '{"x": 1}', ""]]


def test_parquet_keeps_values_and_types(tmp_path):
    table = pl.DataFrame({"name": FORMULAS, "bytes": 2**62, "path": [["a"]] * len(FORMULAS)})
    assert pl.read_parquet(wb.write_table(table, tmp_path / "t.parquet")).equals(table)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "t.parquet").write_bytes(b"old")
    with pytest.raises(wb.WorkbenchError, match="Cast that column"):
        wb.write_table(pl.DataFrame({"x": pl.Series([object()], dtype=pl.Object)}), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
    with pytest.raises(wb.WorkbenchError, match="'csv', 'parquet'"):
        wb.write_table({"x": [1]}, tmp_path / "t.xlsx")


def test_a_parquet_write_that_the_disk_refuses_says_what_the_disk_said(tmp_path):
    resource = pytest.importorskip("resource")
    path = wb.write_table({"size_bytes": [1]}, tmp_path / "table.parquet")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(wb.WorkbenchError, match=r"table\.parquet: File too large\. Check .* has room\.$"):
            wb.write_table({"size_bytes": list(range(10_000))}, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert pl.read_parquet(path)["size_bytes"].to_list() == [1]
