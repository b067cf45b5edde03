"""Expected shares are closed forms: a ring runs at the rate of its slowest link, and an all-to-all at its uplinks'."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import polars as pl
import pytest

import workbench as wb
from data.generate.operations import training_step, write
from tests.infiniband.cases import DATA as INFINIBAND
from tests.infiniband.cases import saved, synthetic
from tests.operations.cases import DATA, warned
from tests.operations.test_slow_hosts import RING, runs
from tests.support import sample
from workbench.fabric.ranks import host_endpoints
from workbench.units import TIMES

FABRIC = wb.clos(hosts=16, hosts_per_leaf=4, spines=2, latency_us=0)
RING_OF_8 = wb.all_reduce(8, "1GB", "ring")
SPRAYED = {"routing": "spray"}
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


def test_the_example_is_what_its_generator_writes_and_its_three_causes_are_found(tmp_path):
    truth = write(tmp_path)
    for name in ("ibnetdiscover.txt", "nccl-pairs.log"):
        assert (tmp_path / "after" / name).read_text() == (DATA / "after" / name).read_text()
    found = wb.diagnose(*EXAMPLE, training_step)
    assert kinds(found.causes) == ["noisy neighbour", "flapping cable", "slow host"]
    assert all(truth[kind] in subject for kind, subject in found.causes.select("kind", "subject").rows())
    assert (found.job, found.hosts) == ("4700 (pretrain)", truth["job_hosts"])
    assert found.slowdown == pytest.approx(truth["slowdown"], rel=0.05)
    assert found.causes["share"].sum() + found.unexplained == pytest.approx(1)
    assert found.causes["confidence"].to_list() == ["strong", "likely", "strong"]
    # What is left is the flaps' part: 18 of them stalled the job for 10 s each, in half an hour.
    assert found.unexplained * (found.slowdown - 1) == pytest.approx(found.slowdown * 18 * 10 / 1800, rel=0.1)
    assert found.warnings == wb.diagnose(*EXAMPLE).warnings == []
    assert found.link_health["link"].equals(found.fabric.links["link"])


@pytest.mark.parametrize(
    ("left_out", "causes", "asked_for"),
    [
        ("counters-*", {"slow host": "likely", "noisy neighbour": "possible"}, "port counters"),
        (
            "counters-1*",
            {"slow host": "likely", "flapping cable": "likely", "noisy neighbour": "possible"},
            "while the job runs",
        ),
        ("nccl-*", {"noisy neighbour": "likely", "flapping cable": "likely"}, "nccl-tests"),
        ("ibnetdiscover*", {"slow host": "likely"}, "the cabling now"),
    ],
)
def test_without_a_file_its_cause_is_missed_and_the_file_is_asked_for(tmp_path, left_out, causes, asked_for):
    shutil.copytree(DATA, tmp_path / "saved", ignore=shutil.ignore_patterns(left_out))
    found = wb.diagnose(tmp_path / "saved" / "before", tmp_path / "saved" / "after")
    assert dict(found.causes.select("kind", "confidence").rows()) == causes
    assert asked_for in found.missing["file"][0]


def test_a_share_is_of_the_measured_slowdown_and_the_rest_is_unexplained():
    found = wb.diagnose(FABRIC, slowed(host2=0.8, host12=0.1), RING_OF_8, slowdown=1.5, **SPRAYED)
    assert found.causes.select("kind", "links").rows() == [("slow cable", [cable_of("host2")])]
    assert (found.causes["share"][0], found.unexplained) == pytest.approx((0.5, 0.5))
    assert "host12" in found.ruled_out["subject"][0]
    assert "the other 50%. Next, get two timed readings of the port counters" in found.verdict


def test_two_cables_that_hide_each_other_share_the_blame():
    found = wb.diagnose(FABRIC, slowed(host2=0.5, host5=0.5), RING_OF_8, **SPRAYED)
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
    doubt = wb.diagnose(FABRIC.replace(network="infiniband"), after, RING_OF_8, slowdown=2).causes["doubt"][0]
    assert "with static routes" in doubt
    assert "spraying" not in doubt, "InfiniBand does not spray."


def test_scattering_over_thin_uplinks():
    """Inside a leaf a host sends 3/4 of its buffer. Alone under one, it sends that over an uplink of half its rate."""
    fabric = wb.clos(hosts=16, hosts_per_leaf=4, spines=1, oversubscription=8, latency_us=0)
    hosts = {"before": "host[0-3]", "after": "host[0,4,8,12]"}
    for workload in (wb.all_to_all(4, "1GB", "direct"), lambda ranks: wb.all_to_all(ranks, "1GB", "direct")):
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


def test_a_broadcast_among_hosts_keeps_its_root_host_when_it_is_moved():
    fabric = wb.fat_tree(4)
    step = wb.broadcast(["host0", "host1"], "1GB", root=1)
    moved = wb.diagnose(fabric, fabric, step, hosts={"before": "host[0-1]", "after": "host[2-3]"}).workload
    assert moved.ranks[moved.root] == host_endpoints(fabric)["host3"][0]


def test_every_setting_reaches_the_runs_of_each_study():
    numerics = {"device": "cpu", "precision": "float32", "tolerance": 0.01, "kernel": "local"}
    for study in (wb.diagnose, wb.cabling_impact):
        said = " ".join(study(FABRIC, slowed(host2=0.5), RING_OF_8, transport="roce", seed=5, **numerics).assumptions)
        assert all(
            words in said for words in ("tolerance=0.01", "the local kernel's only precision", "'roce'", "seed 5")
        )


def test_a_job_that_moved_among_old_jobs_has_its_placement_to_blame(tmp_path):
    jobs = [("mine", 3, 10, "host[0-3]"), ("mine", 5, 13, "host[0,1,4,8]")]
    jobs += [("large", day, 20, "host[5-7,9-15]") for day in (3, 5)]
    found = wb.diagnose(FABRIC, history(tmp_path, *jobs))
    assert (found.job, found.slowdown) == ("2 (mine)", pytest.approx(1.3))
    assert found.causes.select("kind", "confidence").rows() == [("placement", "possible")]
    assert "job 4 (large)" in found.causes["doubt"][0]


def test_a_slow_host_counts_only_if_it_is_new_and_the_job_uses_it():
    sound, slow = (pl.DataFrame(runs(RING, lambda hosts, of=of: hosts & of, 0)) for of in (set(), {"host5", "host12"}))
    found = wb.diagnose([FABRIC, sound], slow, RING_OF_8, **SPRAYED)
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
    assert "forwarding-tables" in [assumption.code for assumption in found.assumptions]


def test_one_days_cabling_is_enough_for_a_slow_cable():
    found = wb.diagnose(None, INFINIBAND / "after.ibnetdiscover.txt", wb.all_to_all(24, "1GiB"), **SPRAYED)
    assert found.causes.select("subject", "confidence").rows() == [("leaf2 port 23 to spine1", "likely")]


def test_a_job_that_lost_its_sharp_tree():
    """In the switches each rank sends its buffer once, and in a ring 2(n-1)/n times."""
    fabric, jobs = synthetic("before"), wb.read_sharp_jobs(INFINIBAND / "sharp-jobs.json")
    own = jobs.select("synthetic-b:2")
    ranks = own.ranks(fabric)
    others = jobs.select(*(job for job in jobs.jobs["job"] if job != "synthetic-b:2"))
    found = wb.diagnose([fabric, own], [fabric, others], wb.all_reduce(ranks, "1GB", "sharp"), transport="ideal")
    assert found.causes.select("kind", "alone_slowdown").rows() == [("SHARP", pytest.approx(2 - 2 / len(ranks)))]


def of_both_days(*names):
    return [[day / name for name in names] for day in EXAMPLE]


def test_without_counters_the_neighbour_stays_possible():
    found = wb.diagnose(*of_both_days("ibnetdiscover.txt", "sacct.txt"), training_step)
    assert found.causes.select("subject", "confidence", "share").rows() == [("job 4703 (shuffle)", "possible", None)]
    assert "ibqueryerrors" in found.verdict


def test_counters_from_another_time_do_not_clear_a_neighbour(tmp_path):
    before, after = of_both_days("ibnetdiscover.txt", "sacct.txt")
    quiet = wb.read_counters(*sorted((DATA / "before").glob("counters-*")))
    assert kinds(wb.diagnose(before, [after, quiet], training_step).causes) == ["noisy neighbour"]
    during_the_run = quiet.with_columns(pl.col("time").dt.offset_by("2d"))
    cleared = wb.diagnose(before, [after, during_the_run], training_step)
    assert (kinds(cleared.causes), cleared.ruled_out["subject"][-1]) == ([], "job 4703 (shuffle)")


@pytest.mark.parametrize(
    ("sides", "options", "asked_for"),
    [
        (of_both_days("nccl-pairs.log"), {"slowdown": 1.57}, "hosts="),
        ((None, DATA / "after"), {"workload": training_step}, "job='pretrain'"),
        (([DATA / "before" / "sacct.txt"], [DATA / "after" / "nccl-pairs.log"]), {"job": "pretrain"}, "hosts="),
    ],
)
def test_with_no_word_of_where_the_job_runs_nothing_is_shown_or_ruled_out(sides, options, asked_for):
    found = wb.diagnose(*sides, **options)
    assert set(found.causes["confidence"]) == {"possible"}
    assert (found.causes["share"].count(), found.ruled_out.height) == (0, 0)
    assert asked_for in found.verdict
    assert "unknown-placement" in [warning.code for warning in found.warnings]


@pytest.mark.parametrize("options", [{}, {"job": "train"}, {"workload": RING_OF_8}])
def test_a_job_on_half_as_many_hosts_is_told_so_first(tmp_path, options):
    files = [FABRIC, history(tmp_path, ("train", 3, 1, "host[0-7]"), ("train", 5, 2, "host[0-3]"))]
    found = wb.diagnose(files, files, **{"workload": lambda ranks: wb.all_reduce(ranks, "1GB")} | options)
    assert found.verdict.startswith(f"The job ran on 8 hosts before and on 4 now, and takes 2.0{TIMES} as long.")
    assert (kinds(found.causes), kinds(found.ruled_out)) == (["job size"], [])


def test_no_job_is_guessed_among_several_that_fit(tmp_path):
    jobs = [(name, day, 1, hosts) for day in (3, 5) for name, hosts in (("a", "host[0-3]"), ("b", "host[4-6]"))]
    assert "which has a and b" in wb.diagnose(FABRIC, history(tmp_path, *jobs), slowdown=1.3).verdict
    assert wb.diagnose(FABRIC, history(tmp_path, *jobs), slowdown=1.3, hosts="host[4-6]").job == "4 (b)"
    slower = [(name, day, day, hosts) for name, day, _, hosts in jobs]
    assert warned(wb.diagnose(FABRIC, history(tmp_path, *slower)), "Others got slower too: b")


def test_strong_takes_a_measured_change_and_the_jobs_own_workload():
    after, hosts = slowed(host2=0.5), "host[0-7]"
    found = [wb.diagnose(*given, hosts=hosts) for given in ((FABRIC, after, RING_OF_8), (FABRIC, after), (None, after))]
    assert [each.causes["confidence"].to_list() for each in found] == [["strong"], ["likely"], ["likely"]]


def test_a_move_is_not_cleared_without_the_cabling(tmp_path):
    found = wb.diagnose(None, history(tmp_path, ("mine", 3, 10, "host[0-3]"), ("mine", 5, 13, "host[0,4,8,12]")))
    assert found.causes.select("kind", "confidence").rows() == [("placement", "possible")]
    assert "ibnetdiscover" in found.verdict


@pytest.mark.parametrize("network", ["ideal", "infiniband", "roce", "adaptive-ethernet"])
def test_every_way_of_asking_gives_one_cable_one_cost(network):
    before = wb.clos(16, 4, 4, network=network)
    job, after = wb.Job(before, wb.all_to_all(16, "1GiB")), wb.scale_links(before, 0.25, links=["leaf0--spine0"])
    seeds = range(8 if job.is_hashed else 1)
    expected = [fmean(wb.simulate(job.replace(fabric=it, seed=n)).jct_s for n in seeds) for it in (before, after)]
    report = wb.report_cabling(job, after, max_changes=0).tables["job-time-by-routing"]
    assert report.select("before_s", "after_s").row(0) == pytest.approx(expected)
    for study in (wb.cabling_impact, wb.diagnose):
        for found in (study(job, after), study(before, after, job), study(before, after, job.workload)):
            assert [found.before_s, found.after_s] == pytest.approx(expected)
            assert ("mean of 8 hash seeds" in found.verdict) == job.is_hashed
    assert kinds(found.causes) == ["slow cable"], "Even if only adaptive routing avoids it."


def test_both_studies_share_out_the_blame_alike_and_on_an_executor():
    """The ring takes 4 times as long. Alone the cables cost 1 and 3, and undone 0 and 2: means of 0.5 and 2.5."""
    after = slowed(host2=0.5, host5=0.25)
    with ThreadPoolExecutor(1) as pool:
        impact, found = (
            it(FABRIC, after, RING_OF_8, executor=pool, **SPRAYED) for it in (wb.cabling_impact, wb.diagnose)
        )
    assert impact.changes["share"].to_list() == pytest.approx([2.5 / 3, 0.5 / 3])
    assert found.causes["share"].to_list() == pytest.approx([2.5 / 3, 0.5 / 3])


def test_no_notice_of_an_input_is_dropped(tmp_path):
    job = wb.Job(FABRIC.replace(warnings=["Of before."]), RING_OF_8, warnings=["Of the job."])
    after, jobs = FABRIC.replace(warnings=["Of after."]), wb.read_sacct(history(tmp_path, ("a", 3, 1, "host[0-7]")))
    jobs = wb.SchedulerHistory.from_tables(jobs.tables, "jobs", ["Of the history."])
    said = {"Of before.", "Of the job.", "Of after."}
    assert set(wb.cabling_impact(job, after).warnings) == set(wb.report_cabling(job, after).warnings) == said
    for study in (wb.diagnose, wb.report_diagnosis):
        assert set(study(job, [after, jobs]).warnings) == said | {"Of the history."}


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
