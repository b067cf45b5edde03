import pytest

import workbench as wb
from workbench.units import TIMES
from workbench.wording import change, duration, longer, spoken, without_code_hints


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


@pytest.mark.parametrize(
    "hint",
    [
        "Set it with latency_us.",
        "Pass latency_us= to set one.",
        "To see all, pass top=9.",
        "See .gaps.",
        "Use wb.fill_hosts.",
    ],
)
def test_advice_for_programmers_is_left_out_of_assumptions(hint):
    assert wb.Report("T").add_assumptions(f"A guess was made. {hint}").assumptions == ["A guess was made."]


@pytest.mark.parametrize(
    "text", ["Jumbo frames. Set mtu=9000 everywhere.", "One HCA is slow. It is mlx5_0; see a.log."]
)
def test_other_sentences_stay(text):
    assert without_code_hints(text) == text


def test_a_new_lead_takes_the_place_of_the_old_and_no_finding_is_listed_twice():
    report = wb.Report("T").add_finding("b").add_finding("a", lead=True).add_finding("b").add_finding("c", lead=True)
    assert report.findings == ["c", "b"]
