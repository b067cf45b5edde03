"""Blame on cabling whose ports have names. A ring runs at the rate of its slowest link."""

import json

import pytest

import workbench as wb
from tests.operations.test_diagnose import history

HOSTS = [f"gpu{number}" for number in range(4)]
SLOW = "leaf0 port swp2 to gpu1 eth1"


def plan(path, slow_gbps=400, uplink="swp31"):
    rows = [f"{host},eth1,leaf{n // 2},swp{1 + n % 2},{slow_gbps if n == 1 else 400}G" for n, host in enumerate(HOSTS)]
    rows += [f"leaf0,{uplink},spine0,swp1,800G", "leaf1,swp31,spine0,swp2,800G"]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(["A Device,A Port,Z Device,Z Port,Speed", *rows]))
    return path


def ring(ranks):
    return wb.all_reduce(ranks, "1GB", "ring")


def test_a_slow_cable_is_named_by_its_ports_in_every_answer(tmp_path):
    paths = plan(tmp_path / "before.csv"), plan(tmp_path / "after.csv", 100, uplink="swp32")
    options = {"transport": "ideal", "seeds": 2}
    impact = wb.cabling_impact(*map(wb.read_fabric, paths), ring(4), **options)
    found = wb.diagnose(*paths, ring, hosts="gpu[0-3]", **options)
    report = wb.report_cabling(*paths, ring(4), **options)
    assert [impact.slowdown, found.after_s / found.before_s] == pytest.approx([4, 4], rel=1e-3)
    assert (impact.routing, found.routing) == (("ecmp", "ecmp"), "ecmp")
    assert found.causes.select("subject", "confidence").rows() == [(SLOW, "strong")]
    assert SLOW in impact.verdict
    assert SLOW in report.lead
    assert report.tables["changed-cables"].select("at", "peer_before").row(0) == ("leaf0 port swp2", "gpu1 eth1")
    assert not found.missing["command"].str.contains("ibquery|ibnet|dump_fts").any()


def test_lldp_views_of_all_switches_are_one_cabling(tmp_path):
    """leaf1 no longer sees gpu3."""
    views = {
        "leaf0": ["swp1 gpu0 eth1", "swp2 gpu1 eth1", "swp31 spine0 swp1"],
        "leaf1": ["swp1 gpu2 eth1", "swp31 spine0 swp2"],
    }
    (tmp_path / "after").mkdir()
    for switch, rows in views.items():
        header = ["LocalPort RemoteDevice RemotePortID Capability RemotePortDescr", " ".join(["-" * 12] * 5)]
        cells = [[*row.split(), "BR" if "spine" in row else "O", "x"] for row in rows]
        lines = [" ".join(cell.ljust(12) for cell in row) for row in [*map(str.split, header), *cells]]
        (tmp_path / "after" / f"{switch}.txt").write_text(
            "\n".join([*lines, "-" * 50, f"Total entries displayed:  {len(rows)}"])
        )
    before = plan(tmp_path / "before" / "plan.csv")
    after = tmp_path / "after"
    plan(after / "plan.csv")
    found = wb.diagnose(before, after, ring, hosts="gpu[0-3]", seeds=1)
    assert found.causes.select("kind", "subject").row(0) == ("missing cable", "leaf1 port swp2 to gpu3 eth1")
    assert "cannot run" in found.verdict


def test_hosts_that_gained_a_domain_are_the_same_hosts(tmp_path):
    before, after = plan(tmp_path / "before.csv"), plan(tmp_path / "after.csv")
    swapped = after.read_text().replace("gpu1", "gpu_").replace("gpu2", "gpu1").replace("gpu_", "gpu2")
    after.write_text(swapped.replace(",eth1", ".example.net,eth1"))
    impact = wb.cabling_impact(wb.read_fabric(before), wb.read_fabric(after), ring(4), seeds=1)
    assert impact.changes["group"].to_list() == [0, 0], "Two cables that traded ports."

    after.write_text(before.read_text().replace(",eth1", ".example.net,eth1"))
    jobs = history(tmp_path, ("mine", 3, 10, "gpu[0,2]"), ("mine", 5, 13, "gpu[0,2]"), ("loud", 5, 13, "gpu[1,3]"))
    found = wb.diagnose(before, [after, jobs], ring, seeds=1)
    assert found.causes.select("subject", "confidence").rows() == [("job 3 (loud)", "possible")]


def two_rails(tmp_path, own_name, *, swapped=None, asked=("leaf0", "leaf1")):
    """A plan at 200 Gb/s, and Arista's views of it, in which the hosts have their `own_name` for each rail."""
    cables = [(host, rail, f"leaf{rail}", f"Ethernet{n + 1}") for n, host in enumerate(HOSTS) for rail in (0, 1)]
    rows = [f"{host},rail{rail},{leaf},{port},200G" for host, rail, leaf, port in cables]
    rows += [f"leaf{rail},Ethernet31,spine0,Ethernet{rail + 1},800G" for rail in (0, 1)]
    (tmp_path / "plan.csv").write_text("\n".join(["A Device,A Port,Z Device,Z Port,Speed", *rows]))
    (tmp_path / "lldp").mkdir()
    for switch in asked:
        heard = [
            (port, host, own_name(host, rail ^ (host == swapped)))
            for host, rail, leaf, port in cables
            if leaf == switch
        ]
        heard.append(("Ethernet31", "spine0", f"Ethernet{int(switch[-1]) + 1}"))
        neighbours = [dict(zip(("port", "neighborDevice", "neighborPort"), one, strict=True)) for one in heard]
        (tmp_path / "lldp" / f"{switch}.json").write_text(json.dumps({"lldpNeighbors": neighbours}))
    return tmp_path / "plan.csv", tmp_path / "lldp"


@pytest.mark.parametrize(
    "own_name", [lambda host, rail: f"ens{rail}f0", lambda host, rail: f"b83f.d2aa.0{host[-1]}0{rail}"]
)
def test_other_names_for_the_hosts_ports_are_no_change(tmp_path, own_name):
    paths = two_rails(tmp_path, own_name)
    assert wb.report_cabling(*paths, seeds=1).lead.startswith("The cabling is the same")
    assert wb.diagnose(*paths, ring, hosts="gpu[0-3]", seeds=1).causes.is_empty()


def test_a_swap_shows_under_other_names_for_the_hosts_ports(tmp_path):
    path, views = two_rails(tmp_path, lambda host, rail: f"ens{rail}f0", swapped="gpu2")
    planned = wb.read_fabric(path)
    diff = wb.diff_fabrics(planned, wb.read_fabric(views, details=planned))
    assert diff.select("old_target", "new_target").rows() == [
        ("gpu2 rail0", "gpu2 rail1"),
        ("gpu2 rail1", "gpu2 rail0"),
    ]


def test_one_cable_in_an_unplanned_port_is_a_change(tmp_path):
    path, views = two_rails(tmp_path, lambda host, rail: "ens9f0" if (host, rail) == ("gpu2", 0) else f"rail{rail}")
    planned = wb.read_fabric(path)
    assert wb.diff_fabrics(planned, wb.read_fabric(views, details=planned))["new_target"].to_list() == ["gpu2 ens9f0"]


def test_hosts_of_a_switch_that_was_not_asked_are_not_gone(tmp_path):
    paths = two_rails(tmp_path, lambda host, rail: f"rail{rail}", asked=["leaf0"])
    report = wb.report_cabling(*paths, seeds=1)
    assert report.lead.startswith("LLDP shows only part of the cabling. That part is the same")
    assert len(report.findings) == 1
    found = wb.diagnose(*paths, ring, hosts="gpu[0-3]", seeds=1)
    assert "unseen-cables" in [notice.code for notice in found.warnings]
