"""Every report in a real browser, with the network blocked."""

import csv
from pathlib import Path

import plotly.graph_objects as go
import pytest

import workbench as wb
from tests.browser import browser_page
from tests.reports.cases import FORMULA, SCRIPT, hostile_reports

KINDS = ["run", "oversubscription", "cabling", "sharp", "scheduler"]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return hostile_reports(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="module")
def browser():
    with browser_page() as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    page, problems = browser

    def show(report):
        problems.clear()
        page.goto(report.write(tmp_path / "report.html").as_uri())
        page.wait_for_selector("main[aria-busy=false]", timeout=120_000)
        return page, problems

    return show


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_opens_offline_and_names_stay_text(reports, show, kind):
    report = reports[kind]
    page, problems = show(report)
    assert page.locator(".plot .plot-container").count() == len(report.figures) > 0
    assert page.locator(".lead, .findings li").all_text_contents() == report.findings != []
    assert SCRIPT in page.locator("main").text_content()
    assert page.locator("main script, main img, .plot svg a").count() == 0
    assert page.locator(".modebar-btn").count() > 0
    assert page.locator(".modebar-btn[data-title*=Share]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    # Show the hover label of every point, as a reader's mouse would.
    hovers = page.evaluate("""() => [...document.querySelectorAll(".plot")].flatMap((plot) =>
        plot.calcdata.flatMap((points, curveNumber) => points.slice(0, 20).map((_, pointNumber) => {
            const trace = plot._fullData[curveNumber];
            Plotly.Fx.unhover(plot);
            Plotly.Fx.hover(plot, [{curveNumber, pointNumber}], trace.xaxis + trace.yaxis);
            return [plot.querySelector(".hoverlayer").textContent, plot.querySelectorAll(".hoverlayer a").length];
        })))""")
    in_figures = "".join(page.locator(".plot").all_text_contents() + [text for text, _ in hovers])
    assert SCRIPT in in_figures
    assert FORMULA in in_figures
    assert not any(links for _, links in hovers)
    assert problems == []


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "oversubscription"])
def test_no_cell_of_a_written_csv_is_a_formula(reports, tmp_path, kind):
    files = reports[kind].write_tables(tmp_path)
    cells = [cell for file in files for row in csv.reader(file.read_text("utf-8-sig").splitlines()) for cell in row]
    assert any(cell.startswith(f"'{FORMULA}") for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)


def test_a_tables_link_downloads_all_of_it_as_safe_csv(show):
    page, problems = show(wb.Report("T").add_table({"host": ["é", FORMULA]}, "Hosts", rows=1))
    with page.expect_download() as started:
        page.get_by_text("Download CSV").click()
    assert started.value.suggested_filename == "hosts.csv"
    assert Path(started.value.path()).read_text("utf-8-sig").split() == ['"host"', '"é"', '"\'=1+1"']
    assert problems == []


def test_a_users_own_figure_cannot_end_the_script_and_may_use_webgl(show):
    figure = go.Figure(go.Scattergl(x=[1, 2], y=[1, 2], name="</script><!--"), {"title": f"</script>{SCRIPT}"})
    page, problems = show(wb.Report("T").add_figure(figure))
    assert page.locator(".plot canvas").count() > 0
    assert problems == []


def test_figure_labels_follow_the_dark_theme(reports, show):
    page, _ = show(reports["oversubscription"])
    brightness = {}
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        fill = page.locator(".xtick text").first.evaluate("label => getComputedStyle(label).fill")
        brightness[scheme] = int(fill.removeprefix("rgb(").partition(",")[0])
    assert brightness["dark"] > 150 > 100 > brightness["light"]
