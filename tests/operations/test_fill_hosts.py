import polars as pl
import pytest

import workbench as wb
from tests.infiniband.cases import DATA, cabled, hca, sample_fabric, saved, switch, synthetic
from tests.operations.cases import DATA as OPERATIONS
from tests.operations.cases import warned
from tests.support import sample
from workbench.fabric.ranks import rank_endpoints

HDR_BYTES_PER_S = 25e9


def rails(hosts, nics, without=()):
    """Each NIC of a host on a leaf of its own, one spine, and a storage node."""
    cables = [
        (switch(nic), 1 + host, hca(host * 16 + nic, f"n{host} mlx5_{nic}"), 1)
        for host in range(hosts)
        for nic in range(nics)
        if (host, nic) not in without
    ]
    trunks = [(switch(nic), 30, switch(99), 1 + nic) for nic in range(nics)]
    return cabled(*cables, *trunks, (switch(0), 25, hca(999, "store mlx5_0"), 1))


def tables_for(fabric):
    """Shortest routes to every HCA, as a subnet manager would give them."""
    nodes = fabric.nodes.with_columns(lid=pl.int_range(1, pl.len() + 1))
    links, entries = fabric.links, []
    for target, lid in nodes.filter(kind="endpoint").select("node", "lid").rows():
        leaf, port = links.filter(source=target).select("target", "target_port").row(0)
        for name, guid in nodes.filter(kind="switch").select("node", "guid").rows():
            down = links.filter(source=leaf, target=name)["target_port"]
            entries.append((guid, lid, port if name == leaf else down[0] if len(down) else 30))
    return wb.Forwarding(
        pl.DataFrame(entries, ["switch_guid", "lid", "port"], orient="row"), nodes.select("lid", "guid")
    )


def ring_bytes_per_s(fabric, hosts, routing="spray"):
    ranks = rank_endpoints(fabric, pl.Series(hosts))
    ring = wb.all_reduce(ranks, "8GiB", "ring")
    return wb.simulate(fabric, ring, routing, "ideal").step_totals["busbw_gbytes_per_s"][0] * 1e9


def test_a_ring_over_32_of_selenes_hosts_reaches_its_eight_ports():
    filled = wb.fill_hosts(sample_fabric("ibnetdiscover/selene-compute.txt.gz"), "dgx-a100")
    hosts = filled.nodes.drop_nulls("gpu")["host"].unique(maintain_order=True)
    assert len(hosts) == 458
    assert warned(filled, "11 hosts with 1 NIC")
    assert 0.9 <= ring_bytes_per_s(filled, hosts[:32]) / (8 * HDR_BYTES_PER_S) <= 1


@pytest.mark.parametrize(
    ("server", "nics", "gbps"),
    [("dgx-a100", 8, 2400), ("DGX H100", 8, 3600), ("b200", 8, 7200), ("gb200-tray", 4, 7200)],
)
def test_named_servers(server, nics, gbps):
    cabling = rails(2, nics)
    filled = wb.fill_hosts(cabling, server)
    assert filled.endpoints == cabling.endpoints
    assert filled.links.filter(tier="scale-up")["capacity_gbps"].to_list() == [gbps] * 2 * nics
    assert warned(filled, "1 host with 1 NIC ('store')")
    assert "no-inner-links" not in [notice.code for notice in filled.notices]
    assert ring_bytes_per_s(filled, ["n0"]) == pytest.approx(gbps * 1e9 / 8)


def test_a_diff_shows_the_cabling_alone():
    before, after = rails(3, 8), rails(3, 8, without=[(1, 5)])
    filled = wb.fill_hosts(before, "dgx-a100")
    assert wb.diff_fabrics(before, filled).is_empty()
    assert wb.diff_fabrics(filled, wb.fill_hosts(after, "dgx-a100")).equals(wb.diff_fabrics(before, after))
    assert wb.diff_fabrics(filled, wb.fail_links(filled, "n0 mlx5_0--n0.scale_up"))["change"].to_list() == ["removed"]


def test_forwarding_tables_leave_traffic_inside_a_host_to_its_own_links():
    cabling = rails(2, 8)
    filled, tables = wb.fill_hosts(cabling, "dgx-a100"), tables_for(cabling)
    assert ring_bytes_per_s(filled, ["n[0-1]"], tables) == pytest.approx(8 * HDR_BYTES_PER_S)
    cut = wb.fail_links(filled, filled.links.filter(source="n0 mlx5_3", tier="host-leaf")["link"])
    assert "n0.scale_up" in wb.paths(cut, "n0 mlx5_3", "n1 mlx5_3", tables)["target"]


def test_sharp_trees_are_those_of_the_cabling():
    """Each NIC sends its GPU's buffer once."""
    filled = wb.fill_hosts(rails(2, 8), "dgx-a100")
    filled = filled.replace(nodes=filled.nodes.with_columns(sharp=pl.col("kind") == "switch"))
    one_rail = ["n0 mlx5_2", "n1 mlx5_2"]
    result = wb.simulate(filled, wb.all_reduce(one_rail, "25GB", "sharp"), transport="ideal")
    assert result.jct_s == pytest.approx(25e9 / HDR_BYTES_PER_S)

    cabling, jobs = synthetic("before"), wb.read_sharp_jobs(DATA / "sharp-jobs.json")
    names = cabling.nodes["node"].str.extract(r"^gpu(\d\d)").cast(pl.Int64)
    tray = pl.format("tray{}", names // 4)
    trays = cabling.replace(nodes=cabling.nodes.with_columns(host=tray, device=pl.coalesce(tray, "device")))
    filled = wb.fill_hosts(trays, "gb200")
    assert wb.sharp_tree_links(filled, jobs).equals(wb.sharp_tree_links(cabling, jobs))


def test_calibration_on_filled_cabling_sees_sound_hosts_as_sound():
    """The logs are of 8 HDR rails at 93% of their rate, which the bare cabling could not carry."""
    runs = wb.read_nccl_tests(OPERATIONS / "before" / "nccl-pairs.log").head(8)
    filled = wb.fill_hosts(wb.read_fabric(OPERATIONS / "before" / "ibnetdiscover.txt"), "dgx-a100")
    transport = wb.calibrate(filled, runs.with_columns(algorithm=pl.lit("ring")), progress=False)
    predicted = wb.simulate(filled, wb.all_reduce("gpu[00-01]", "8GiB", "ring"), "spray", transport)
    assert predicted.step_totals["busbw_gbytes_per_s"][0] * 1e9 == pytest.approx(0.93 * 8 * HDR_BYTES_PER_S, rel=0.05)


def test_an_nvlink_domain_of_several_trays():
    cabling = rails(4, 4)
    assert warned(wb.fill_hosts(cabling, "gb200"), "domain of its own")
    racks = wb.fill_hosts(cabling, "gb200", domains=["n[0-1]", ["n2", "n3"]])
    assert ring_bytes_per_s(racks, ["n[0-1]"]) == pytest.approx(900e9)
    assert ring_bytes_per_s(racks, ["n[1-2]"]) == pytest.approx(4 * HDR_BYTES_PER_S)
    assert ring_bytes_per_s(wb.fill_hosts(cabling, "gb200", domains="racks"), ["n[0-3]"]) == pytest.approx(900e9)


def test_named_nics_and_hosts_of_two_kinds():
    own = [f"mlx5_{nic}" for nic in (0, 1, 2, 3, 6, 7, 8, 9)]
    first = wb.fill_hosts(rails(2, 10), "dgx-a100", nics=own, hosts="n0")
    both = wb.fill_hosts(first, "dgx-h100", nics=own)
    assert rank_endpoints(both, pl.Series(["n1"])).to_list() == [f"n1 {name}" for name in own]
    assert both.links.filter(tier="scale-up")["capacity_gbps"].to_list() == [2400] * 8 + [3600] * 8


@pytest.mark.parametrize(("name", "gbps", "gpus"), [("ndv4", 2400, list(range(8))), ("ndv5", 3600, list(range(8)))])
def test_azures_topologies(name, gbps, gpus):
    filled = wb.fill_hosts(rails(2, 8), sample(f"operations/nccl-topo-xml/{name}-topo.xml"))
    assert sorted(filled.nodes.filter(host="n0", kind="endpoint")["gpu"]) == gpus
    assert set(filled.links.filter(tier="scale-up")["capacity_gbps"]) == {gbps}
    assert warned(filled, "lists no NVLinks")


def dumped(gpus, nics):
    """Two PCIe switches, each with half of the devices."""
    gpu = '<pci busid="{}" class="0x030200"><gpu sm="80"><nvlink count="6" tclass="0x068000"/></gpu></pci>'
    nic = '<pci busid="{}" class="0x020700" link_speed="16 GT/s" link_width="16"><nic><net name="mlx5_{}"/></nic></pci>'
    halves = [
        "".join(gpu.format(f"{half}{n}") for n in range(gpus // 2))
        + "".join(nic.format(f"{half}a{n}", half * nics // 2 + n) for n in range(nics // 2))
        for half in (0, 1)
    ]
    return "<system><cpu>" + "".join(f'<pci class="0x060400">{half}</pci>' for half in halves) + "</cpu></system>"


@pytest.mark.parametrize(("gpus", "nics"), [(4, 2), (2, 4)])
def test_gpus_that_share_nics_or_have_several(tmp_path, gpus, nics):
    cabling = rails(2, nics)
    filled = wb.fill_hosts(cabling, saved(tmp_path, dumped(gpus, nics), "topo.xml"))
    assert filled.nodes.filter(host="n1", kind="endpoint")["gpu"].to_list() == list(range(gpus))
    assert set(filled.links.filter(tier="scale-up")["capacity_gbps"]) == {6 * 200}
    assert ring_bytes_per_s(filled, ["n[0-1]"]) == pytest.approx(nics * HDR_BYTES_PER_S)
    # Tables give a GPU one NIC.
    expected = min(gpus, nics) * HDR_BYTES_PER_S
    assert ring_bytes_per_s(filled, ["n[0-1]"], tables_for(cabling)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("server", "options", "message"),
    [
        ("dgx-a10", {}, "Did you mean 'dgx-a100'"),
        ("gb200", {}, r"No host .* has the 4 NICs .* 2 hosts with 8 NICs"),
        ("dgx-a100", {"nics": ["mlx5_0"]}, "Name each once"),
        ("dgx-a100", {"domains": ["n0", "n[0-1]"]}, "more than once"),
        ("dgx-a100", {"hosts": "n7"}, "no host 'n7'"),
        (8, {}, "server is one of"),
    ],
)
def test_bad_arguments(server, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.fill_hosts(rails(2, 8), server, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<system><cpu>", "not valid XML"),
        ("<system/>", "0 GPUs"),
        ("<!DOCTYPE a><system/>", "DOCTYPE"),
        ("a", "not NCCL"),
    ],
)
def test_bad_topologies(tmp_path, text, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.fill_hosts(rails(2, 8), saved(tmp_path, text, "topo.xml"))
