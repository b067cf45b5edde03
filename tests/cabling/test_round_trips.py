"""What holds a whole fabric gives it back."""

import csv
import zipfile

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.support import ROOT
from workbench.fabric.networks import NETWORKS

FORMS = ["csv", "tsv", "xlsx", "graphml", "node-link", "networkx"]
AWKWARD = ["=1+1", "-x", "@a", "'q", "007", "1e3", "NA", "true", "a,b", 'say "x"', "a\nb", "<&>", "source", "1/1", "é"]
NAMES = st.sampled_from(AWKWARD) | st.text("ab1 .;|'\"\\#ß{}", min_size=1, max_size=5).map(str.strip).filter(bool)


def copied(fabric, form, folder):
    if form == "networkx":
        return wb.read_fabric(fabric.to_networkx())
    path = folder / ("copy.yaml" if form == "node-link" else f"copy.{form}")
    return wb.read_fabric(wb.write_fabric(fabric, path, form if form == "node-link" else None))


def facts(fabric):
    tables = [
        {cells.name: cells.to_list() for cells in table if cells.count()} for table in (fabric.nodes, fabric.links)
    ]
    return fabric.name, fabric.network, *tables


@st.composite
def fabrics(draw):
    names = draw(st.lists(NAMES, min_size=1, max_size=6, unique=True))
    node = {
        "kind": st.sampled_from(["endpoint", "switch", "component", "storage"]),
        "host": st.none() | NAMES,
        "gpu_model": st.sampled_from([None, "H100"]),
        "sharp": st.booleans(),
    }
    link = {
        "source": st.sampled_from(names),
        "target": st.sampled_from(names),
        "capacity_gbps": st.sampled_from([0, 2.5, 400, 1e9, 400 / 3]),
        "latency_us": st.floats(0, 1e6),
        "tier": st.sampled_from([None, "scale-up"]),
        "source_port": st.none() | st.integers(0, 200),
        "target_interface": st.none() | NAMES,
    }
    nodes = [draw(st.fixed_dictionaries(node)) | {"node": name} for name in names]
    links = draw(st.lists(st.fixed_dictionaries(link), max_size=6))
    return wb.Fabric(nodes, links, name=draw(NAMES), network=draw(st.sampled_from(list(NETWORKS))))


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=15)
@given(fabric=fabrics())
def test_any_fabric(form, fabric, tmp_path_factory):
    assert facts(copied(fabric, form, tmp_path_factory.getbasetemp())) == facts(fabric)


@pytest.mark.parametrize(
    "build",
    [
        lambda: wb.fat_tree(4, gpu="GB200", gpus_per_host=4, hosts_per_domain=2, storage=1, sharp=True),
        lambda: wb.read_fabric(ROOT / "data/infiniband/before.ibnetdiscover.txt"),
        lambda: wb.read_fabric(ROOT / "data/ethernet/lldp/leaf00.txt"),
    ],
    ids=["built", "infiniband", "lldp"],
)
def test_real_kinds_of_fabric_even_under_a_plain_name(build, tmp_path):
    fabric = build()
    for form in (*FORMS, "json"):
        assert facts(copied(fabric, form, tmp_path)) == facts(fabric), form


@pytest.mark.parametrize("name", ["design.yaml", "design.infra.json"])
def test_a_fat_tree_is_written_by_default_and_runs_the_same(name, tmp_path):
    fabric = wb.fat_tree(4, gpu="H100", network="adaptive-ethernet")
    back = wb.read_fabric(wb.write_fabric(fabric, tmp_path / name))
    assert back.network == "adaptive-ethernet"
    assert back.nodes.drop_nulls("gpu_model").select("kind", "gpu_model").rows() == [("endpoint", "H100")] * 32
    job = wb.all_reduce(32, "1GB")
    assert wb.simulate(back, job).jct_s == pytest.approx(wb.simulate(fabric, job).jct_s)


def test_no_name_becomes_a_formula(tmp_path):
    names = ["=A1", "+A1", "-A1", "@A1", "{=A1}", "\uff1dA1"]
    links = {"source": names[1:], "target": names[:1] * 5, "capacity_gbps": [1] * 5, "=note": names[1:]}
    fabric = wb.Fabric({"node": names, "kind": ["switch"] * 6}, links, name="=B2")
    with wb.write_fabric(fabric, tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        assert [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@\uff1d"))] == []
    with zipfile.ZipFile(wb.write_fabric(fabric, tmp_path / "a.xlsx")) as book:
        assert b"<f" not in book.read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize(
    ("name", "column", "message"),
    [("a.csv", " padded", "cannot hold the rack"), ("a.graphml", "\x01", "cannot hold"), ("a.dot", "r", "no format")],
)
def test_a_refusal_leaves_the_old_file(name, column, message, tmp_path):
    fabric = wb.clos(2, 2)
    (tmp_path / name).write_text("old")
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.write_fabric(fabric.replace(nodes=fabric.nodes.with_columns(rack=pl.lit(column))), tmp_path / name)
    assert (tmp_path / name).read_text() == "old"


def test_the_list_of_cables_to_pull_is_a_cable_list(tmp_path):
    fabric = wb.fat_tree(16, network="adaptive-ethernet")
    back = wb.read_fabric(wb.write_table(wb.cable_list(fabric), tmp_path / "pull.csv"))
    assert (back.network, back.endpoints) == (fabric.network, fabric.endpoints)
    assert back.summary().equals(fabric.summary().filter(pl.col("tier") != "scale-up"))
