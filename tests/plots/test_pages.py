import workbench as wb
from tests.browser import browser_page
from tests.plots.fabrics import HOSTILE, hostile


def test_hostile_names_stay_text_in_every_figure(tmp_path):
    fabric = hostile()
    workload = wb.all_to_all(8, "1MB", name=HOSTILE[0])
    result = wb.simulate(fabric, workload)
    notes = {"link": fabric.links["link"][:4], HOSTILE[0]: HOSTILE}
    figures = [
        wb.plot_fabric(fabric, result),
        wb.plot_fabric(fabric, link_values=notes, focus=HOSTILE[0]),
        wb.plot_timeline(result),
        wb.plot_flow_times(result),
        wb.plot_links(result),
        wb.plot_sensitivity(wb.sensitivity(fabric, workload)),
    ]
    for figure in figures:
        for markup in ("<script", "<img", "%{x}$", "<b>b"):
            assert markup not in str(figure.to_dict())
    page_file = tmp_path / "figures.html"
    bodies = (figure.to_html(full_html=False, include_plotlyjs=not n) for n, figure in enumerate(figures))
    page_file.write_text(f'<meta charset="utf-8">{"".join(bodies)}', encoding="utf-8")
    with browser_page() as (page, problems):
        page.goto(page_file.as_uri(), timeout=120_000)
        plots = page.locator(".js-plotly-plot")
        plots.nth(len(figures) - 1).locator(".gtitle").wait_for()
        assert [HOSTILE[0] in text for text in plots.all_text_contents()] == [True] * len(figures)
        assert page.locator(".modebar-btn[data-title*='Download']").count() == len(figures)
        assert page.locator("img, .modebar-btn[data-title*='Share']").count() == 0
    assert problems == []
