from typing import Literal

import pytest

import workbench as wb
from workbench.formats.documents import parse_yaml
from workbench.formats.validation import FaultReport, Integer, StrictModel


class Item(StrictModel):
    name: str
    count: Integer = 1
    mode: Literal["spray", "ecmp"] = "ecmp"


class Config(StrictModel):
    items: list[Item] | None = None
    by_name: dict[str, Item] | None = None


def checked(text):
    report = FaultReport("config.yaml", text)
    return report.validate(Config, parse_yaml(text, report.source)), report


def test_a_clean_document_raises_nothing():
    config, report = checked("items: [{name: 7, count: '2'}]")
    report.raise_any()
    assert config.items == [Item(name="7", count=2)]


def test_faults_are_in_line_order_and_spelt_as_written():
    config, report = checked("itemz:\n- name: a\n  count: true\n  mode: spary\n- 5\nby_name:\n  b: {colour: red}\n  c:")
    assert config is None
    assert [str(fault) for fault in report.error().faults] == [
        "line 1, itemz: unknown key 'itemz'. Did you mean 'items'?",
        "line 3, itemz[0].count: should be a number, not true or false.",
        "line 4, itemz[0].mode: 'spary' is not a choice. Did you mean 'spray'?",
        "line 5, itemz[1]: should be a mapping of keys, not 5. Check its brackets and indentation.",
        "line 7, by_name.b.colour: unknown key 'colour'. Choose from 'name', 'count', 'mode'.",
        "line 7, by_name.b.name: is missing. Add it.",
        "line 8, by_name.c: is empty. Give it a value, and check the indentation of the lines below it.",
    ]


def test_checks_go_on_past_a_misspelt_key_and_the_tree_is_left_alone():
    tree, report = {"items": [{"nmae": "a"}]}, FaultReport("config")
    assert report.validate(Config, tree).items == [Item(name="a")]
    assert tree == {"items": [{"nmae": "a"}]}
    with pytest.raises(wb.ValidationError, match=r"items\[0\]\.nmae"):
        report.raise_any()


def test_a_misspelt_key_under_an_alias():
    config, report = checked("items: [&a {nmae: a}, *a]")
    assert config.items == [Item(name="a")] * 2
    assert len(report) == 1
