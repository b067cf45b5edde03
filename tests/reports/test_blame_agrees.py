"""In the reports of blame, schedulers and SHARP, a finding, its tile and its table show one value."""

import re

import pytest

import workbench as wb
from tests.reports.cases import AFTER, BEFORE, DATA, SHARP_JOBS
from workbench.reports.page.blocks import Table


def shown(report, name):
    """A table's cells as the page writes them, by heading."""
    table = next(block for block in report.blocks if isinstance(block, Table) and block.name == name)
    return {column.header: column.cells for column in table.shown}


def percents(text):
    """Tables round to whole ones."""
    return [float(number) for number in re.findall(r"(-?[0-9.]+)%", text)]


@pytest.mark.parametrize("routing", [None, "ecmp"])
def test_a_cabling_report(routing):
    report = wb.report_cabling(BEFORE, AFTER, routing=routing, max_changes=0, seeds=3)
    (tile, note), times = report.headlines["Job time"], shown(report, "job-time-by-routing")
    assert report.tables["job-time-by-routing"]["routing"].sort().to_list() == ["adaptive", "ecmp"], "No spraying."
    assert ("ECMP" if routing else "adaptive routing") in note
    assert percents(times["change"][0]) == pytest.approx(percents(tile), abs=0.5)
    assert f"{times['before'][0]} before, {times['after'][0]} after" in note
    assert times["after"][0] in report.lead
    if routing:
        assert f"{tile[1:]} slower" in report.lead
        ends = percents(times["luckiest seed"][0] + times["unluckiest seed"][0])
        assert percents(report.lead)[1:3] == percents(note) == pytest.approx(ends, abs=0.5)
    else:
        other = report.headlines["With ECMP"][0]
        assert percents(other) == pytest.approx(percents(times["change"][1]), abs=0.5)
        assert f"{other[1:]} longer with ECMP" in report.findings[1]
    assert report.headlines["Cables that differ"][0] == str(report.tables["changed-cables"].height)


def test_a_diagnosis():
    step = {"size": "8GiB", "compute_s": 0.1}
    report = wb.report_diagnosis(DATA / "operations" / "before", DATA / "operations" / "after", step)
    causes, tiles = shown(report, "causes"), {label: value for label, (value, _) in report.headlines.items()}
    assert f"takes {tiles['Job time'][1:]} longer" in report.lead
    assert f"with {causes['share'][0]} of that, is a {causes['cause'][0]}: {causes['where'][0]}" in report.lead
    assert f"the other {tiles['Unexplained']}" in report.findings[-1]
    assert [*filter(None, causes["share"]), tiles["Unexplained"]] == [
        text for text in report.figures[0].data[0].text if text != "not known"
    ]
    assert report.headlines["Causes"] == (
        str(len(causes["cause"])),
        f"{report.tables['ruled-out'].height} more ruled out",
    )


def test_a_scheduler_comparison():
    research = wb.read_yunikorn(DATA / "scheduler" / "week").filter(queue="root.research")
    report = wb.report_scheduler(research, split="2025-03-06")
    row = {header: cell for header, (cell,) in (shown(report, "by-queue") | shown(report, "load-by-queue")).items()}
    for label in ("95th-percentile wait", "Median wait"):
        value, note = report.headlines[label]
        assert value.removeprefix("at least ") == row[f"{label.lower()} after"]
        assert note.startswith(row[f"{label.lower()} before"])
    value, note = report.headlines["95th-percentile wait"]
    assert f"from {note.partition(' before')[0]} to {value}" in report.lead
    load = f"{row['applications before']} applications came in before and {row['applications after']} after"
    assert any(finding.startswith(load) for finding in report.findings)


def test_sharp_use():
    report = wb.report_sharp(SHARP_JOBS, BEFORE, generation="Quantum")
    gain, times = report.headlines["Gain over a ring"][0], shown(report, "all-reduce-times")
    (finding,) = (finding for finding in report.findings if "as fast" in finding)
    assert f"is {gain} as fast" in finding
    assert f"{times['with SHARP'][0]}, against {times['on a ring'][0]}" in finding
    assert {float(end) for end in gain[:-1].split(" to ")} == {
        end(float(cell[:-1]) for cell in times["speed-up"]) for end in (min, max)
    }
    rivals = set(shown(report, "where-streaming-trees-outnumber-the-limit")["job"])
    assert report.headlines["Jobs that contend"][0] == str(len(rivals))
    assert all(job in report.lead for job in rivals)


def test_a_topology_diff():
    report = wb.report_topo_diff(wb.diff_fabrics(wb.read_fabric(BEFORE), wb.read_fabric(AFTER)))
    *kinds, total = (int(value) for value, _ in report.headlines.values())
    assert sum(kinds) == total == report.tables["changed-cables"].height == int(report.lead.split()[0])
