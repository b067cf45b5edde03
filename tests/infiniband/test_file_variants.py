"""Files as people save them give the clean file's result, and damaged ones raise only `WorkbenchError`."""

import gzip
import json
import re
from contextlib import suppress
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.infiniband.cases import DATA, cabled, guide, hca, saved, switch, ufm_resources
from tests.support import sample

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def cables(path):
    return wb.read_fabric(path).links.select("link", "capacity_gbps").rows()


def sharp_members(path):
    return wb.read_sharp_jobs(path).members.rows()


def routes(path):
    return wb.read_forwarding(path).entries.rows()


def rows(read):
    return lambda path: getattr(wb, read)(path).rows()


def head(name, lines):
    return lambda: "".join(sample(f"infiniband/{name}").read_text().splitlines(keepends=True)[:lines])


def printed(name):
    return lambda: guide(name).read_text(encoding="utf-8")


FORMATS = {
    "ibnetdiscover": (cables, head("ibnetdiscover/one-switch-2009.txt", 99)),
    "ibnetdiscover -p": (cables, head("ibnetdiscover/ports-edr.txt", 99)),
    "iblinkinfo": (cables, head("ibsim/fattree128.iblinkinfo.txt", 40)),
    "iblinkinfo -l": (cables, head("ibsim/fattree128.iblinkinfo-l.txt", 20)),
    "subnet list": (cables, head("ibsim/fattree128.subnet.lst", 4)),
    "topoconfig fabric": (cables, printed("topoconfig-get.conf")),
    "topoconfig": (rows("read_topoconfig"), printed("topoconfig-get.conf")),
    "UFM links": (
        cables,
        lambda: json.dumps(ufm_resources(cabled((switch(1), 3, hca(1), 1)))["links"], indent=1) + "\n",
    ),
    "lfts": (routes, head("ibsim/ftree.opensm-lfts.dump", 8)),
    "dump_fts": (routes, head("ibsim/ftree.dump_fts.txt", 8)),
    "fdbs": (routes, head("ibsim/ftree.fdbs", 14)),
    "full diff": (rows("read_topo_diff"), printed("diff-report-full.json")),
    "HCA diff": (rows("read_topo_diff"), printed("diff-report-hca-only.json")),
    "reservations": (rows("read_sharp_reservations"), printed("sharp-reservations-all.json")),
    "SHARP jobs": (sharp_members, printed("sharp-jobs-nb-all.json")),
}
VARIANTS = {
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "padded, with empty rows": lambda text: "\n" + text.replace("\n", "  \n\n   "),
    "terminal": lambda text: f"[root@ufm ~]# the command\n{text}[root@ufm ~]# ",
    "web page": lambda text: text.replace("\t", "    ").replace(" ", "\u00a0"),
    "curly quotes": lambda text: re.sub(r'"([^"\n]*)"', "\u201c\\1\u201d", text),
    "dashes": lambda text: text.replace(" - ", " \u2013 "),
    "upper-case GUIDs": lambda text: re.sub(r"0x[0-9a-f]+", lambda match: match[0].upper(), text),
}


@cache
def clean(name):
    return FORMATS[name][1]()


@pytest.mark.parametrize("name", FORMATS)
def test_variants_give_the_clean_result(tmp_path, name):
    read = FORMATS[name][0]
    expected = read(saved(tmp_path, clean(name)))
    assert expected
    for variant, change in VARIANTS.items():
        assert read(saved(tmp_path, change(clean(name)))) == expected, variant
    (tmp_path / "packed").write_bytes(gzip.compress(clean(name).encode()))
    assert read(tmp_path / "packed") == expected


def test_colour_codes_are_dropped_and_a_prompt_is_not_repeated(tmp_path):
    text = f"\x1b[01;32mme@ufm\x1b[0m$ login secret\n\x1b[0m{clean('ibnetdiscover -p')}"
    assert cables(saved(tmp_path, text)) == cables(sample("infiniband/ibnetdiscover/ports-edr.txt"))
    warnings = wb.read_fabric(saved(tmp_path, text)).warnings
    assert "Skipped 1 line without data, such as prompts or messages: line 1." in warnings
    assert "secret" not in " ".join(warnings)


@pytest.mark.parametrize("separator", [";", "\t", ", ", '","'])
def test_a_topoconfig_from_a_spreadsheet(tmp_path, separator):
    lines = ["Cabling plan,,,,,", "Source GUID,Source Port,Destination GUID,Destination Port,Device Type,Link State"]
    lines += [",,,,,", *(DATA / "topoconfig.conf").read_text().upper().splitlines()]
    quote = '"' * ('"' in separator)
    path = saved(tmp_path, "\n".join(quote + line.replace(",", separator) + quote for line in lines))
    assert wb.read_topoconfig(path).equals(wb.read_topoconfig(DATA / "topoconfig.conf"))
    assert cables(path) == cables(DATA / "topoconfig.conf")


@pytest.mark.parametrize(
    ("limit", "name"), [("table_rows", "lfts"), ("links", "ibnetdiscover"), ("nodes", "topoconfig fabric")]
)
def test_limits(tmp_path, limit, name):
    path = saved(tmp_path, clean(name))
    wb.set_limits(**{limit: 1})
    with pytest.raises(wb.WorkbenchError, match=f"{limit} limit"):
        FORMATS[name][0](path)


SCRAPS = [
    "",
    "\n",
    '"',
    "0",
    "9" * 25,
    "-1",
    "0x",
    "é",
    "٣",
    "\0",
    "{",
    "}",
    "[",
    "]",
    ",",
    "null",
    "[]",
    "{}",
    "1e999",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 3, 40, 10**6]), st.sampled_from(SCRAPS)), min_size=1, max_size=3
)


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=20)
@given(edits=EDITS)
def test_damaged_text_raises_only_our_error(tmp_path_factory, name, edits):
    text = clean(name)
    for place, cut, scrap in edits:
        start = int(place * len(text))
        text = text[:start] + scrap + text[start + cut :]
    with suppress(wb.WorkbenchError):
        assert isinstance(FORMATS[name][0](saved(tmp_path_factory.getbasetemp(), text, "damaged")), list)


@pytest.mark.parametrize("name", ["UFM links", "HCA diff", "reservations", "SHARP jobs"])
@given(data=st.data())
def test_a_value_of_the_wrong_type_raises_only_our_error(tmp_path_factory, name, data):
    tree = holder = json.loads(clean(name).replace("\u00a0", " "))
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (holder[key] and isinstance(holder[key], dict | list) and data.draw(st.integers(0, 4))):
            break
        holder = holder[key]
    holder[key] = data.draw(st.sampled_from([None, True, -1, 2**70, 0.5, "", "x", [], [[]], {}, {"a": None}]))
    with suppress(wb.WorkbenchError):
        assert isinstance(FORMATS[name][0](saved(tmp_path_factory.getbasetemp(), tree, "mistyped")), list)
