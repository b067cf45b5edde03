import asyncio
import hashlib
import re
import subprocess
from html import unescape

import polars as pl
import pytest

import workbench as wb
from tests.reports.cases import SCRIPT, small_clos
from tests.support import program


def text_of(report):
    body = report.to_html().partition("<main")[2].partition("</main>")[0]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())


def test_findings_lead_and_provenance_closes_whatever_the_order_of_calls():
    report = wb.Report("Title").add_assumptions(["Once.", "Once."]).add_settings(seed=0, tier=None)
    report.add_section("Body").add_text("One.\n\nTwo.").add_finding("It is slow.").add_headline("Time", "2 s")
    text = text_of(report)
    assert "Title Time 2 s Findings It is slow. Body One. Two. Inputs and assumptions" in text
    assert "Settings seed: 0 Assumptions Once. Versions" in text
    assert f"polars {pl.__version__}" in text


def test_tables_show_units_and_say_what_is_left_out():
    table = {"fct_s": [0.0015, 2.0, 3.0], "bytes": [10**9] * 3, "capacity_gbps": [400, 1e9, 1], "none": [None] * 3}
    text = text_of(wb.Report("T").add_table(table | {"utilization": [0.25] * 3}, "Flows", rows=2))
    assert "first 2 of 3 rows" in text
    assert "flow time bytes capacity utilization 1.5 ms 1 GB 400 Gb/s 25.0% 2 s 1 GB unlimited 25.0% Inputs" in text


def test_tables_are_written_whole_under_safe_and_distinct_names(tmp_path):
    report = wb.Report("T")
    for title in ("../Links", "links", SCRIPT, "?"):
        report.add_table(small_clos().links.to_pandas(), title, rows=1)
    paths = report.write_tables(tmp_path / "new" / "folder", "Parquet")
    names = ["links", "links-2", "script-alert-1-script", "table"]
    assert paths == [tmp_path / "new" / "folder" / f"{name}.parquet" for name in names]
    assert pl.read_parquet(paths[1]).height == 8 + 2 * 2


def test_inputs_have_the_hashes_that_sha256sum_gives_and_no_path(tmp_path):
    (tmp_path / "dumps" / "b").mkdir(parents=True)
    (tmp_path / "dumps" / "a.json").write_bytes(b"abc")
    (tmp_path / "dumps" / "b" / "c.json").write_bytes(b"")
    report = wb.Report("T").add_input(tmp_path / "dumps" / "a.json").add_input(tmp_path / "dumps")
    command = "find . -type f | LC_ALL=C sort | xargs sha256sum | sha256sum"
    folder_digest = subprocess.check_output(command, shell=True, cwd=tmp_path / "dumps", text=True).split()[0]
    assert f"a.json 3 B {hashlib.sha256(b'abc').hexdigest()} input dumps 3 B {folder_digest}" in text_of(report)
    report.add_assumptions(f"{tmp_path}/dumps/b/c.json: a line was skipped.")
    assert "dumps/b/c.json: a line was skipped." in text_of(report)
    assert str(tmp_path) not in report.to_html()


def test_an_object_has_a_fingerprint_of_its_content():
    report = wb.Report("T")
    for fabric in (small_clos(), small_clos(), small_clos(link_gbps=200)):
        report.add_input(fabric)
    first, same, other = (entry.digest for entry in report.inputs)
    assert first == same != other


def test_a_page_without_figures_has_no_script_and_a_figure_is_kept_as_it_was():
    report, figure = wb.Report(SCRIPT).add_finding(SCRIPT), wb.plot_fabric(small_clos(), title="First")
    assert "<script" not in report.to_html() + report._repr_html_()
    report.add_figure(figure)
    figure.update_layout(title="Second")
    assert report.figures[0].layout.title.text == "First"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda report, folder: report.write(folder / "r.docx"), "'html'"),
        (lambda report, folder: report.write(folder / "absent" / "r.html"), "folder exists"),
        (lambda report, folder: report.write_tables(folder, "xlsx"), "'csv', 'parquet'"),
        (lambda report, folder: report.add_input(folder / "absent"), "Check the path"),
        (lambda report, folder: report.add_figure(small_clos()), "plotly figure"),
        (lambda report, folder: report.add_table("text"), "polars or pandas"),
    ],
)
def test_slips_are_explained(tmp_path, action, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        action(wb.Report("T"), tmp_path)


@pytest.mark.slow
def test_pdf_and_png_hold_the_text_and_the_figure_even_from_a_notebooks_event_loop(tmp_path):
    program("chromium")
    report = wb.Report("Printed").add_finding(SCRIPT).add_figure(wb.plot_fabric(small_clos(), title="Drawn"))

    async def in_a_cell():
        return report.write(tmp_path / "r.pdf")

    text = subprocess.check_output([program("pdftotext"), asyncio.run(in_a_cell()), "-"], text=True)
    assert all(words in text for words in (SCRIPT, "Drawn", "spine1", "1 of 1"))
    png = report.write(tmp_path / "r.png").read_bytes()
    assert png.startswith(b"\x89PNG")
    assert int.from_bytes(png[20:24]) > 1.5 * report.figures[0].layout.height


def test_a_missing_browser_is_explained_and_leaves_the_old_file(tmp_path, monkeypatch):
    monkeypatch.setattr("choreographer.browsers.Chromium.find_browser", lambda **_: None)
    (path := tmp_path / "r.pdf").write_bytes(b"old")
    with pytest.raises(wb.WorkbenchError, match="Install Chrome or Chromium"):
        wb.Report("T").write(path)
    assert path.read_bytes() == b"old"
