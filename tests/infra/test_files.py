"""`read_fabric` on files as people have them, and on damaged ones."""

import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.infra.documents import graph, proto
from tests.support import ROOT
from workbench.formats.documents import format_yaml
from workbench.formats.infra.reader import is_infra, parse_infra

ANNOTATED = {
    "infrastructure": graph(),
    "annotations": {
        "nodes": [{"name": "host.1.xpu.0", "attributes": [{"attribute": "rank", "value": "0"}]}],
        "edges": [{"ep1": "host[0]", "ep2": "leaf", "attributes": [{"attribute": "length", "value": "3 m"}]}],
        "links": [{"name": "eth", "attributes": []}],
    },
}
TEXTS = {"proto.json": json.dumps(proto(), indent=2), "proto.yaml": format_yaml(proto())} | {
    "graph.json": json.dumps(ANNOTATED, indent=2),
    "graph.yaml": format_yaml(ANNOTATED),
}
VARIANTS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "trailing blanks and empty rows": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0").encode(),
}


def read_bytes(folder, content, **options):
    path = folder / "cluster.txt"
    path.write_bytes(content)
    return wb.read_fabric(path, **options)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", TEXTS)
def test_variants_give_the_clean_result(name, variant, tmp_path):
    clean, changed = read_bytes(tmp_path, TEXTS[name].encode()), read_bytes(tmp_path, VARIANTS[variant](TEXTS[name]))
    assert changed.nodes.equals(clean.nodes)
    assert changed.links.equals(clean.links)


@pytest.mark.parametrize("name", TEXTS)
def test_names_in_other_scripts(name, tmp_path):
    fabric = read_bytes(tmp_path, TEXTS[name].replace("host", "hôte 计算").encode())
    assert fabric.endpoints[-1].startswith("hôte 计算.")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXTS["proto.yaml"].replace("inventory", "Inventory").encode(), "line 1, Inventory.*Did you mean 'inventory'"),
        (b"Our cluster\n" + TEXTS["proto.yaml"].encode(), "line 2: not valid YAML"),
        (TEXTS["graph.yaml"].encode("utf-16"), "line 1: this is not UTF-8"),
        (b" \n", "is empty"),
        (b"colour: blue", "does not describe a fabric: its top-level keys are 'colour'"),
        (b"just some words", "does not describe a fabric"),
    ],
)
def test_other_files_get_a_message_that_names_the_cause(content, message, tmp_path):
    with pytest.raises(wb.WorkbenchError, match=message):
        read_bytes(tmp_path, content)


def test_onex_annotations_are_not_taken_for_infragraphs(tmp_path):
    path = wb.write_fabric(wb.clos(4, 2), tmp_path / "onex.json")
    assert (
        len(read_bytes(tmp_path, json.dumps(json.loads(path.read_text()) | {"annotations": "a"}).encode()).endpoints)
        == 4
    )


def test_a_misspelt_option_is_refused(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'lanes'"):
        read_bytes(tmp_path, TEXTS["proto.json"].encode(), lane=4)


def test_write_fabric_refuses_wrong_arguments(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'infra'"):
        wb.write_fabric(wb.clos(2, 2), tmp_path / "a.json", "infr")
    with pytest.raises(wb.WorkbenchError, match="a fabric as the first argument"):
        wb.write_fabric(tmp_path / "a.json", wb.clos(2, 2))


@pytest.mark.parametrize(("name", "endpoints"), [("rails-256.infra.yaml", 256), ("small.infra.yaml", 8)])
def test_the_examples_are_what_their_headers_say(name, endpoints):
    fabric = wb.read_fabric(ROOT / "data" / name)
    assert len(fabric.endpoints) == endpoints
    assert fabric.summary().filter(tier="leaf-spine")["oversubscription"].item() == 2


@settings(max_examples=100)
@given(st.sampled_from(list(TEXTS.values())), st.floats(0, 1), st.integers(0, 30), st.binary(max_size=3))
def test_damaged_bytes_raise_only_workbench_errors(tmp_path_factory, text, where, cut, inserted):
    content, start = text.encode(), int(where * len(text))
    with suppress(wb.WorkbenchError):
        assert read_bytes(tmp_path_factory.getbasetemp(), content[:start] + inserted + content[start + cut :]).name


def slots(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from slots(tree[key])


ODD_VALUES = [None, True, 0, -1, 2.5, 10**30, float("nan"), "", " ", "host", "nic[9:]", "device", [], [[]], {}, {1: 2}]


@settings(max_examples=300)
@given(st.sampled_from([TEXTS["proto.json"], TEXTS["graph.json"]]), st.data())
def test_damaged_trees_raise_only_workbench_errors(text, data):
    tree = json.loads(text)
    for holder, key in data.draw(st.lists(st.sampled_from(list(slots(tree))), min_size=1, max_size=2)):
        value = data.draw(st.sampled_from(ODD_VALUES))
        if isinstance(holder, dict) and not isinstance(value, list | dict) and data.draw(st.booleans()):
            holder[value] = holder.pop(key, None)
        else:
            holder[key] = value
    with suppress(wb.WorkbenchError):
        assert not is_infra(tree) or parse_infra(tree, "damaged").nodes.height
