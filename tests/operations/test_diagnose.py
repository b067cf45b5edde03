"""Expected shares are closed forms: a ring runs at the rate of its slowest link, and an all-to-all at its uplinks'."""

import shutil
from functools import partial

import polars as pl
import pytest

import workbench as wb
from benchmarks.diagnosis import is_right, trial
from data.generate.operations import PLANTED, training_step, write
from tests.infiniband.cases import DATA as INFINIBAND
from tests.infiniband.cases import saved, synthetic
from tests.operations.cases import DATA, warned
from tests.operations.test_slow_hosts import RING, runs
from tests.support import sample
from workbench.fabric.ranks import host_endpoints

FABRIC = wb.clos(hosts=16, hosts_per_leaf=4, spines=2, latency_us=0)
RING_OF_8 = wb.all_reduce(8, "1GB")
EXAMPLE = (DATA / "before", DATA / "after")


def cable_of(host, fabric=FABRIC):
    return fabric.links.filter(pl.col("source").str.contains(rf"^{host}\b"), tier="host-leaf")["link"][0]


def slowed(**shares):
    fabric = FABRIC
    for host, share in shares.items():
        fabric = wb.scale_links(fabric, share, links=cable_of(host))
    return fabric


def kinds(table):
    return table["kind"].to_list()


def history(folder, *jobs):
    """Each job is a name, a day, hours and a host list."""
    lines = [
        f"{number}|{name}|COMPLETED|2025-03-0{day}T00:00:00Z|2025-03-0{day}T{hours:02}:00:00Z|{hosts}"
        for number, (name, day, hours, hosts) in enumerate(jobs, 1)
    ]
    return saved(folder, "\n".join(["JobID|JobName|State|Start|End|NodeList", *lines, ""]), "sacct.txt")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("planted", [*PLANTED, None])
def test_the_planted_cause_comes_first_on_1024_gpus_and_nothing_else_is_blamed(planted, seed):
    truth, (with_step, without) = trial(planted, seed)
    assert len(with_step.fabric.endpoints) == 1024
    assert (truth["slowdown"] > 1.05) == (planted is not None)
    assert is_right(planted, truth, with_step), with_step
    assert is_right(planted, truth, without), without
    assert with_step.causes.height == (planted is not None)
    assert "slow cable" in kinds(with_step.ruled_out), "Every trial has one, away from the job."
    can_be_simulated = planted not in (None, "flapping cable")
    assert with_step.unexplained == pytest.approx(0 if can_be_simulated else 1, abs=0.15)


def test_the_example_is_what_its_generator_writes_and_its_three_causes_are_found(tmp_path):
    truth = write(tmp_path)
    for name in ("ibnetdiscover.txt", "sacct.txt", "nccl-pairs.log"):
        assert (tmp_path / "after" / name).read_text() == (DATA / "after" / name).read_text()
    found = wb.diagnose(*EXAMPLE, training_step)
    assert kinds(found.causes) == ["noisy neighbour", "slow host", "flapping cable"]
    assert all(truth[kind] in subject for kind, subject in found.causes.select("kind", "subject").rows())
    assert (found.job, found.hosts) == ("4700 (pretrain)", truth["job_hosts"])
    assert found.slowdown == pytest.approx(truth["slowdown"], rel=1e-3)
    assert found.causes["share"].sum() + found.unexplained == pytest.approx(1)
    assert found.link_health["link"].equals(found.fabric.links["link"])


@pytest.mark.parametrize(
    ("left_out", "causes", "asked_for"),
    [
        ("counters-*", {"slow host": "strong", "noisy neighbour": "possible"}, "port counters"),
        (
            "counters-1*",
            {"slow host": "strong", "flapping cable": "likely", "noisy neighbour": "possible"},
            "while the job runs",
        ),
        ("nccl-*", {"noisy neighbour": "strong", "flapping cable": "likely"}, "nccl-tests"),
        ("ibnetdiscover*", {"slow host": "strong"}, "the cabling now"),
    ],
)
def test_without_a_file_its_cause_is_missed_and_the_file_is_asked_for(tmp_path, left_out, causes, asked_for):
    shutil.copytree(DATA, tmp_path / "saved", ignore=shutil.ignore_patterns(left_out))
    found = wb.diagnose(tmp_path / "saved" / "before", tmp_path / "saved" / "after")
    assert dict(found.causes.select("kind", "confidence").rows()) == causes
    assert asked_for in found.missing["file"][0]


def test_a_share_is_of_the_measured_slowdown_and_the_rest_is_unexplained():
    found = wb.diagnose(FABRIC, slowed(host2=0.8, host12=0.1), RING_OF_8, slowdown=1.5)
    assert found.causes.select("kind", "links").rows() == [("slow cable", [cable_of("host2")])]
    assert (found.causes["share"][0], found.unexplained) == pytest.approx((0.5, 0.5))
    assert "host12" in found.ruled_out["subject"][0]
    assert "the other 50%. Next, get two timed readings of the port counters" in found.verdict


def test_two_cables_that_hide_each_other_share_the_blame():
    found = wb.diagnose(FABRIC, slowed(host2=0.5, host5=0.5), RING_OF_8)
    assert found.causes["share"].to_list() == pytest.approx([0.5, 0.5])
    assert found.after_s / found.before_s == pytest.approx(2)


def test_nothing_is_blamed_for_a_job_that_is_no_slower():
    found = wb.diagnose(FABRIC, slowed(host2=0.5), RING_OF_8, slowdown=1.0)
    assert (kinds(found.causes), kinds(found.ruled_out)) == ([], ["slow cable"])


def test_a_cable_that_cuts_the_job_off_comes_first():
    found = wb.diagnose(FABRIC, wb.fail_links(slowed(host2=0.5), cable_of("host5")), RING_OF_8)
    assert found.causes.select("kind", "alone_slowdown").row(0) == ("missing cable", float("inf"))
    assert "cannot run" in found.verdict


def test_a_slow_uplink_stays_a_suspect_though_adaptive_routing_would_avoid_it():
    """A ring leaves a leaf at one link's rate. Sprayed, half of that meets a cable with a quarter of it."""
    uplink = FABRIC.links.filter(tier="leaf-spine").row(0, named=True)
    share = FABRIC.links["capacity_gbps"].min() / uplink["capacity_gbps"] / 4
    after = wb.scale_links(FABRIC, share, links=uplink["link"])
    doubtful, sprayed = (
        wb.diagnose(FABRIC, after, RING_OF_8, slowdown=2, routing=way) for way in ("adaptive", "spray")
    )
    assert doubtful.causes.select("kind", "share", "confidence").rows() == [("slow cable", None, "possible")]
    assert "as long with spraying" in doubtful.verdict
    assert (sprayed.causes["share"][0], sprayed.routing) == (pytest.approx(1), "spray")


def test_scattering_over_thin_uplinks():
    """Inside a leaf a host sends 3/4 of its buffer. Alone under one, it sends that over an uplink of half its rate."""
    fabric = wb.clos(hosts=16, hosts_per_leaf=4, spines=1, oversubscription=8, latency_us=0)
    hosts = {"before": "host[0-3]", "after": "host[0,4,8,12]"}
    for workload in (wb.all_to_all(4, "1GB"), lambda ranks: wb.all_to_all(ranks, "1GB")):
        found = wb.diagnose(fabric, fabric, workload, hosts=hosts)
        assert found.causes.select("kind", "alone_slowdown").rows() == [("placement", pytest.approx(2))]


def test_a_training_step_is_moved_as_if_it_had_been_placed_there(tmp_path):
    fabric = wb.fat_tree(32, switch_ports=16, oversubscription=3)
    model = "model: {layers: 4, hidden: 4096, mlp_hidden: 16384, sequence: 2048}"
    path = saved(tmp_path, f"version: 1\n{model}\ndata: 2\ntensor: 8\npipeline: 2\ngpu_tflops: 500\n", "step.yaml")
    step = wb.read_training_step(path)
    hosts = list(host_endpoints(fabric))
    spread = hosts[:: len(hosts) * 8 // step.gpus]
    ranks = [endpoint for host in spread for endpoint in host_endpoints(fabric)[host]]
    expected_s = wb.simulate(fabric, step.placed(ranks), "adaptive").jct_s
    for workload in (step, path):
        found = wb.diagnose(fabric, fabric, workload, hosts={"before": hosts[: len(spread)], "after": spread})
        assert found.after_s == pytest.approx(expected_s)


def test_every_setting_reaches_the_runs_of_each_study():
    after, history = slowed(host2=0.5), wb.read_sacct(DATA / "after" / "sacct.txt")
    cluster = wb.read_fabric(DATA / "after" / "ibnetdiscover.txt")
    studies = [
        partial(wb.diagnose, FABRIC, after, RING_OF_8),
        partial(wb.cabling_impact, FABRIC, after, RING_OF_8),
        partial(wb.replay, history, cluster, lambda job, ranks: wb.all_reduce(ranks, "1GB")),
    ]
    for study in studies:
        found = study(device="cpu", precision="float32", tolerance=0.01, kernel="local")
        assert warned(found, "tolerance=0.01")
        assert warned(found, "the local kernel's only precision")


def test_a_job_that_moved_among_old_jobs_has_its_placement_to_blame(tmp_path):
    jobs = [("mine", 3, 10, "host[0-3]"), ("mine", 5, 13, "host[0,1,4,8]")]
    jobs += [("large", day, 20, "host[5-7,9-15]") for day in (3, 5)]
    found = wb.diagnose(FABRIC, history(tmp_path, *jobs))
    assert (found.job, found.slowdown) == ("2 (mine)", pytest.approx(1.3))
    assert found.causes.select("kind", "confidence").rows() == [("placement", "possible")]
    assert "job 4 (large)" in found.causes["doubt"][0]


def test_a_slow_host_counts_only_if_it_is_new_and_the_job_uses_it():
    sound, slow = (pl.DataFrame(runs(RING, lambda hosts, of=of: hosts & of, 0)) for of in (set(), {"host5", "host12"}))
    found = wb.diagnose([FABRIC, sound], slow, RING_OF_8)
    assert found.causes.select("subject", "alone_slowdown").rows() == [("host5", pytest.approx(1 / 0.6))]
    assert found.ruled_out["subject"].to_list() == ["host12"]
    assert wb.diagnose([FABRIC, slow], slow, RING_OF_8).causes.is_empty()


def test_real_output_of_two_days_with_their_forwarding_tables():
    before, after = (
        [sample(f"infiniband/ibsim/{name}") for name in names]
        for names in (
            ("fattree128.ibnetdiscover.txt", "ftree.opensm-lfts.dump"),
            ("degraded.ibnetdiscover.txt", "degraded.ftree.opensm-lfts.dump"),
        )
    )
    found = wb.diagnose(before, after)
    assert found.causes["kind"][0] == "slow cable"
    assert "node127" in found.causes["subject"][0]
    assert warned(found, "follow the forwarding tables")


def test_one_days_cabling_is_enough_for_a_slow_cable():
    found = wb.diagnose(None, INFINIBAND / "after.ibnetdiscover.txt", wb.all_to_all(24, "1GiB"), routing="spray")
    assert found.causes["subject"].to_list() == ["leaf2 port 23 to spine1"]


def test_a_job_that_lost_its_sharp_tree():
    """In the switches each rank sends its buffer once, and in a ring 2(n-1)/n times."""
    fabric, jobs = synthetic("before"), wb.read_sharp_jobs(INFINIBAND / "sharp-jobs.json")
    own = jobs.select("synthetic-b:2")
    ranks = own.ranks(fabric)
    others = jobs.select(*(job for job in jobs.jobs["job"] if job != "synthetic-b:2"))
    found = wb.diagnose([fabric, own], [fabric, others], wb.all_reduce(ranks, "1GB", "sharp"))
    assert found.causes.select("kind", "alone_slowdown").rows() == [("SHARP", pytest.approx(2 - 2 / len(ranks)))]


@pytest.mark.parametrize(
    ("sides", "options", "message"),
    [
        ((None, None), {}, "nothing to diagnose from"),
        ((FABRIC, 3), {}, "after takes files"),
        ((FABRIC, FABRIC), {"slowdown": 0.3}, "For 30% slower, give 1.3"),
        ((FABRIC, FABRIC), {"job": "x"}, "Add sacct's output"),
        ((FABRIC, FABRIC), {"workload": 3}, "Expected a workload"),
        ((FABRIC, FABRIC), {"workload": RING_OF_8, "hosts": "host[0-3]"}, "runs on 8 hosts"),
        (EXAMPLE, {"job": "pretrian"}, "pretrain"),
        (EXAMPLE[::-1], {}, "Swap the two"),
    ],
)
def test_bad_arguments(sides, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.diagnose(*sides, **options)
