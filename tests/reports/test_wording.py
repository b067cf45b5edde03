import pytest

import workbench as wb
from workbench.units import TIMES
from workbench.wording import change, duration, longer, spoken


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.0015, "1.5 ms"),
        (59, "59 s"),
        (200, "3 min 20 s"),
        (3599.8, "1 h"),
        (9137, "2 h 32 min"),
        (180_000, "2 days 2 h"),
    ],
)
def test_long_times_are_given_in_two_whole_units(seconds, text):
    assert duration(seconds) == text


@pytest.mark.parametrize(
    ("after", "figure", "words"),
    [
        (62, "-38%", "38% less time"),
        (0.01, "-99.9%", "99.9% less time"),
        (162, "+62%", "62% longer"),
        (310, f"3.1{TIMES}", f"3.1{TIMES} as long"),
    ],
)
def test_a_headline_and_its_sentence_have_the_same_figure(after, figure, words):
    assert (change(100, after), longer(100, after)) == (figure, words)


def test_only_whole_identifiers_are_respelt():
    assert (
        spoken("all_reduce of all_reduce.log, my_all_reduce, ecmp.")
        == "all-reduce of all_reduce.log, my_all_reduce, ECMP."
    )


def test_a_report_sorts_notices_and_leaves_out_their_advice_for_programmers():
    guess = wb.Notice("A guess was made.", "guess", "Pass latency_us= to set one.", is_assumption=True)
    report = wb.Report("T").add_assumptions([guess, wb.Notice("A port is down.", "down", "See .gaps.")])
    assert (report.assumptions, report.warnings) == (["A guess was made."], ["A port is down."])
    assert "latency_us" not in report.to_html()


def test_a_new_lead_takes_the_place_of_the_old_and_no_finding_is_listed_twice():
    report = wb.Report("T").add_finding("b").add_finding("a", lead=True).add_finding("b").add_finding("c", lead=True)
    assert report.findings == ["c", "b"]
