import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.formats.documents import format_yaml, lines_of, parse_document, parse_json, parse_yaml

WORDS = st.text() | st.sampled_from(["2:1", "1e3", "007", "no", "null", "true", "<<", "=", "2026-01-01"])
TREES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**20), 10**20)
    | st.floats(allow_nan=False, allow_infinity=False)
    | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=150)
@given(TREES)
def test_write_then_read_is_the_identity(tree):
    assert parse_yaml(format_yaml(tree), "text") == tree
    assert parse_document(json.dumps([tree]), "text") == [tree]


PIECES = [*"{}[],:-?|>\"'#\n\t\0\\", "  ", "a", "1", "&a ", "*a", "<<: ", "---\n", "\\ud800", "\u201c"]
TAGS = [f"!!{tag} " for tag in ("int", "float", "bool", "set", "omap", "binary", "timestamp", "python/name:os.sep")]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES + TAGS), max_size=10).map("".join))
def test_damaged_text_raises_only_workbench_errors(text):
    with suppress(wb.WorkbenchError):
        parse_document(text, "text")
        assert len(lines_of(text, [("a", 0)])) == 1


def test_only_plain_numbers_and_booleans_are_typed():
    text = "[2:1, 0x1f, 007, no, 2026-01-01, 12, -1.5, 1e3, true, ~]"
    assert parse_yaml(text, "text") == ["2:1", "0x1f", "007", "no", "2026-01-01", 12, -1.5, 1000.0, True, None]


def test_merged_keys_may_be_overridden():
    text = "base: &base {a: 1, b: 2}\nx: {y: &more {<<: *base, a: 3}}\nz: {<<: *more}"
    assert parse_yaml(text, "text")["z"] == {"a": 3, "b": 2}


def test_trailing_commas_and_curly_quotes_in_json():
    assert parse_document('{\u201ca\u201d: [1, 2,], "b": "\u201cx,]\u201d",}', "text") == {
        "a": [1, 2],
        "b": "\u201cx,]\u201d",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb:\n  c: 1\n  c: 2", "line 4: .*duplicate key 'c'"),
        ('{"a": {"c": "}"},\n"b": {"c": 1,\n"\\u0063": 2}}', "line 3: duplicate key 'c'"),
        ('{"a": 1\n"b": 2}', "line 2, column 1: not valid JSON"),
        ('{"a": [1', "ends early"),
        ('{"a": "\\ud800"}', r"\\ud800 is half of a character"),
        ("a: 1\n\tb: 2", "line 2: not valid YAML.*not tabs"),
        ('```json\n{"a": 1}\n```', "Markdown fence .* on line 1"),
        ('// Ours\n{\n"a": 1}', "Remove the comment on line 1"),
        ('{"a": 1, // one\n"b": 2}', "Remove the comment on line 1"),
        ("é: 1\nb: \0", "line 2: control characters"),
        ("a: &a [*a]", "alias inside its own anchor"),
        ("a: *b", "line 1: .*undefined alias"),
        ("a: !!python/name:os.sep", "not valid YAML"),
        ("a: 1\n---\nb: 2", "single document"),
    ],
)
def test_faults_name_their_cause_and_line(text, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        parse_document(text, "text")


@pytest.mark.parametrize("parse", [parse_json, parse_yaml])
def test_the_nesting_limit_is_exact(parse):
    assert parse("[" * 100 + "]" * 100, "text")
    with pytest.raises(wb.LimitError, match="nesting"):
        parse("[" * 101 + "]" * 101, "text")


def test_aliases_count_towards_nesting():
    text = "\n".join(["a0: &a0 []"] + [f"a{level + 1}: &a{level + 1} [*a{level}]" for level in range(100)])
    with pytest.raises(wb.LimitError, match="nesting"):
        parse_yaml(text, "text")


def test_the_alias_limit_is_exact():
    text = "a: &a [1, 2, 3]\nb: [*a, *a]"
    wb.set_limits(yaml_alias_nodes=8)
    assert parse_yaml(text, "text")["b"] == [[1, 2, 3]] * 2
    wb.set_limits(yaml_alias_nodes=7)
    with pytest.raises(wb.LimitError, match="aliases"):
        parse_yaml(text, "text")


@pytest.mark.parametrize("text", ["a: 1\nb:\n- x\n- c: 2", '{"a": 1,\n\t"b": [\n"x",\n{"c":2}]}'])
def test_lines_of_paths(text):
    assert lines_of(text, [("a",), ("b", 0), ("b", 1, "c"), ("b", 7, "absent")]) == [1, 3, 4, 2]
