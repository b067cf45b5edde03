"""Each bundled job, on each network, by each way in: all give one time, seed for seed."""

import sys

import jax
import polars as pl
import pytest
import yaml
from fastapi.testclient import TestClient

import workbench as wb
from tests.support import ROOT
from tests.widgets.driving import press
from workbench.cli import main
from workbench.onex.server.app import create_app
from workbench.units import format_seconds
from workbench.wording import duration

DATA = ROOT / "data"
SEED = 3
NETWORKS = {
    "infiniband": ("adaptive", "infiniband"),
    "roce": ("ecmp", "roce"),
    "adaptive-ethernet": ("adaptive", "roce"),
    "ideal": ("ecmp", "ideal"),
}
CONFIGS = sorted(path.name for path in DATA.glob("*.onex.yaml"))
TRAINING = sorted(path.name for path in (DATA / "training").glob("*.yaml"))
TRACE = "two-layers.simai.txt"
# The training files keep their kind of layer and of parallelism, on 32 GPUs. They run whole further down.
SHRUNK = {"pipeline": 2, "microbatches": 4, "interleave": 2, "expert": 16}
CASES = [(name, network) for name in (*CONFIGS, *TRAINING, TRACE) for network in NETWORKS]
CASES += [(name, "configured") for name in CONFIGS]


def files_of(name, network, folder):
    """A fabric's file and any workload's. An ONEx config is told its network, and other files hold theirs."""
    if name in CONFIGS:
        return [DATA / name], {} if network == "configured" else {"network": network}
    fabric, workload = folder / "tree.infra.yaml", DATA / "training" / name
    step = yaml.safe_load(workload.read_text()) if name in TRAINING else {}
    gpu = step.get("gpu", "H100")
    gpu = gpu["preset"] if isinstance(gpu, dict) else gpu
    wb.write_fabric(wb.fat_tree(4, 8, oversubscription=3, gpu=gpu, network=network), fabric)
    if step:
        step |= {key: value for key, value in SHRUNK.items() if key in step} | {"data": 16 // step.get("tensor", 1)}
        step["model"] |= {"layers": 4} | ({"dense_layers": 1} if "dense_layers" in step["model"] else {})
        (workload := folder / name).write_text(yaml.safe_dump(step))
    return [fabric, workload], {}


def by_studies(job):
    model, slowed = wb.FlowModel(job), wb.scale_links(job.fabric, 0.5, links=job.fabric.links["link"][-1])
    yield "simulate", wb.simulate(job.fabric, job.workload, seed=SEED, background=job.background).jct_s
    yield "FlowModel", model.jct_s()
    with jax.enable_x64(True):
        yield "jit", float(jax.jit(model.jct_s)(model.capacity_gbps))
    yield "sweep", wb.sweep(lambda point: job, {"point": [0]})["jct_s"].item()
    failed = wb.failure_impact(job, kind="link", failures=1, trials=1, seeds=1)
    if not failed["partitioned"][0]:
        yield "failure_impact", (failed["jct_s"] / failed["slowdown"]).item()
    yield "cabling_impact", wb.cabling_impact(job, slowed, seeds=1).before_s


def by_widgets(job):
    yield "WhatIf", wb.WhatIf(job).jct_s
    explorer = wb.FabricExplorer(job)
    press(explorer, "Run its workload")
    yield "FabricExplorer", explorer.result.jct_s


def by_server(path, options):
    with TestClient(create_app(wb.Experiment(path, seed=SEED, **options), 1 << 20)) as client:
        client.post("/control/experiment").raise_for_status()
        return client.post("/results/metrics").json()["jct"]


def command(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["workbench", *map(str, arguments)])
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    return capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
@pytest.mark.parametrize(("name", "network"), CASES)
def test_all_ways_in_agree(name, network, tmp_path, monkeypatch, capsys):
    files, options = files_of(name, network, tmp_path)
    job = wb.read_job(*files, seed=SEED, **options)
    routing, transport = NETWORKS.get(network, ("configured", None))
    assert (job.fabric.network, job.routing) == (network, routing)
    stated = wb.simulate(job.fabric, job.workload, routing, None, SEED, background=job.background)
    assert stated.transport.name == (transport or "ideal")

    found_s = dict([*by_studies(job), *by_widgets(job)])
    if name in CONFIGS:
        found_s["run_config"] = wb.run_config(*files, seed=SEED, **options).jct_s
        assert by_server(*files, options) == round(stated.jct_s * 1e6)
    assert found_s == pytest.approx(dict.fromkeys(found_s, stated.jct_s), rel=1e-9)
    assert wb.bottlenecks(job)["time_s"].to_list() == pytest.approx(stated.step_totals["total_s"].to_list())

    report = wb.make_report(*files, seed=SEED, seeds=1, **options)
    assert report.headlines["Job time"][0] == duration(stated.jct_s)
    flags = [f"--{key}={value}" for key, value in (options | {"seed": SEED}).items()]
    assert f"Job time: {format_seconds(stated.jct_s)}" in command(monkeypatch, capsys, "run", *files, *flags)


@pytest.mark.parametrize("network", NETWORKS)
def test_the_studies_that_search_or_share_agree_too(network):
    fabric = wb.fat_tree(4, 8, oversubscription=3, network=network)
    shape = wb.ModelShape(4, 2048, 2048, 2048, experts=32, experts_per_token=2)
    step = wb.training_step(shape, gpu="H100", data=32, expert=32)
    job, one_seed = wb.Job(fabric, step, seed=SEED), {"seeds": 1, "progress": False}
    history = wb.schedule(pl.DataFrame({"submit_time": [0], "gpus": [32], "duration_s": [60]}), fabric)
    month = wb.replay(history, fabric, lambda _, ranks: step.placed(ranks), seed=SEED, progress=False)
    found_s = {
        "steady_state": wb.steady_state(job, **one_seed).jobs["alone_s"].item(),
        "optimize": wb.optimize(job, max_slowdown=1.2, per="tier", **one_seed).given_jct_s,
        "replay": month.jobs["alone_s"].item(),
    }
    assert found_s == pytest.approx(dict.fromkeys(found_s, wb.simulate(job).jct_s), rel=1e-9)

    layout = wb.choose_layout(shape, fabric, gpu="H100", global_batch=32, simulations=2, seed=SEED, **one_seed)
    assert layout.step_s == pytest.approx(wb.simulate(fabric, layout.step, seed=SEED).jct_s, rel=1e-9)


@pytest.mark.parametrize(("switch", "network"), [("QM9700", "infiniband"), ("SN5600", "adaptive-ethernet")])
def test_a_chosen_fabric_gives_the_time_that_it_was_chosen_for(switch, network):
    step = wb.all_to_all(256, "1GB")
    choice = wb.choose_fabric(step, hosts=32, families="fat tree", switches=switch, progress=False)
    assert choice.fabric.network == network
    assert choice.jct_s == pytest.approx(wb.simulate(choice.fabric, step).jct_s, rel=1e-9)


def test_a_report_under_a_hash_gives_the_mean_of_the_seeds_and_their_range(tmp_path, monkeypatch, capsys):
    fabric = wb.clos(16, 4, 4, oversubscription=2, network="roce")
    wb.write_fabric(fabric, tmp_path / "clos.infra.yaml")
    job = wb.read_job(tmp_path / "clos.infra.yaml", {"collective": "all_to_all"})
    times_s = [wb.simulate(job, seed=seed).jct_s for seed in range(8)]
    mean, least, most = map(duration, (sum(times_s) / 8, min(times_s), max(times_s)))
    told = f"takes {mean} with ECMP (seeds give {least} to {most})"
    assert min(times_s) < max(times_s)
    assert told in wb.report_run(job).findings[0]
    assert wb.report_run(job).headlines["Job time"][0] == mean
    arguments = tmp_path / "clos.infra.yaml", "--collective=all_to_all", "-o", tmp_path / "run.html"
    assert told in command(monkeypatch, capsys, "report", *arguments)


@pytest.mark.parametrize("routing", ["adaptive", "ecmp", "ecmp_3_tuple", "spray"])
def test_every_routing_is_taken_everywhere(routing):
    path = DATA / "small.onex.yaml"
    expected_s = wb.simulate(wb.read_job(path), routing=routing).jct_s
    panel, explorer = wb.WhatIf(path), wb.FabricExplorer(path)
    panel.routing.value = explorer.routing.value = routing
    assert [wb.run_config(path, routing=routing).jct_s, panel.jct_s] == pytest.approx([expected_s] * 2)
    assert wb.report_run(path, routing=routing, seeds=1).headlines["Job time"][0] == duration(expected_s)


def bundled_job(name):
    if name in TRAINING:
        step = wb.read_training_step(DATA / "training" / name)
        return wb.Job(wb.fat_tree(step.gpus // 8, gpu=step.job.gpu or "H100"), step)
    return wb.read_job(wb.fat_tree(2), DATA / "training" / name) if name == TRACE else wb.read_job(DATA / name)


@pytest.mark.parametrize(
    "name",
    [
        *(*CONFIGS, TRACE, "small.infra.yaml", "rails-256.infra.yaml", "infiniband/before.ibnetdiscover.txt"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in TRAINING),
    ],
)
def test_a_bundled_example_has_no_warning_and_opens_whole_in_the_report_and_the_widgets(name):
    job = bundled_job(name)
    result, report, panel = wb.simulate(job), wb.report_run(job), wb.WhatIf(job)
    assert (result.warnings, report.warnings) == ([], [])
    assert (panel.error, panel.jct_s) == ("", pytest.approx(result.jct_s))
    assert wb.FabricExplorer(result=result).headline["job time"] == format_seconds(result.jct_s)


@pytest.mark.parametrize("network", NETWORKS)
def test_the_network_that_is_named_decides_a_cabling_change_everywhere(network):
    old, job = wb.clos(16, 4, 4), wb.all_to_all(16, "1GiB")
    new = wb.scale_links(old, 0.25, links="leaf0--spine0")
    before_s, after_s = (wb.simulate(fabric.replace(network=network), job).jct_s for fabric in (old, new))
    found = wb.diagnose(old, new, job, network=network, seeds=1)
    assert (found.before_s, found.after_s) == pytest.approx((before_s, after_s))
    assert duration(after_s) in wb.report_cabling(old, new, job, network=network, seeds=1).headlines["Job time"][1]
