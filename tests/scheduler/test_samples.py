"""The public samples, against what their SOURCES.md says and what they plainly hold."""

import json

import polars as pl
import pytest

import workbench as wb
from tests.support import sample

INDENTATION = "lost its indentation"
REFUSED = {
    "v0.12/nodes-utilization.invalid.json": "line 3.*not valid JSON",
    "v1.9.0/node-utilizations.invalid.json": "line 20.*not valid JSON",
    "v0.12/metrics.txt": r"line 19 \('\.\.\.'\): not valid Prometheus text",
    "v0.12/config.yaml": INDENTATION,
    "v0.12/config-put.request.yaml": INDENTATION,
    "v0.12/config-put-conflict.request.yaml": INDENTATION,
    "v0.12/validate-conf-allowed.request.yaml": INDENTATION,
    "v0.12/validate-conf-rejected.request.yaml": INDENTATION,
    "v0.12/error-400-partition.json": "Partition is missing in URL path.*400",
    "v0.12/error-400-dry-run.json": "Dry run param is missing",
    "v0.12/error-400-periodicstatedump.json": "enabled/disabled is missing",
    "v0.12/error-500.json": "system error message.*500",
}


def read(*names, **options):
    return wb.read_yunikorn(*(sample(f"yunikorn/{name}") for name in names), **options)


def test_every_sample_loads_or_is_refused_for_its_known_fault():
    names = {f"{path.parent.name}/{path.name}" for path in sample("yunikorn").glob("*/*")}
    assert names > REFUSED.keys()
    for name in sorted(names):
        if name in REFUSED:
            with pytest.raises(wb.WorkbenchError, match=REFUSED[name]):
                read(name)
        else:
            assert any(table.height for table in read(name).tables.values()), name


@pytest.mark.parametrize(
    ("names", "table", "rows"),
    [
        (["v0.12/partitions.json"], "partitions", 2),
        (["v0.12/apps.json", "v0.12/nodes.json", "v0.12/partition-nodes.json"], "allocations", 3),
        (["v0.12/queue-applications.json", "v0.12/nodes.json"], "allocations", 3),
        (["v0.12/nodes.json", "v0.12/partition-nodes.json"], "nodes", 2),
        (["v0.12/history-apps.json", "v0.12/history-containers.json"], "history", 5),
        (["v0.12/healthcheck.json"], "health_checks", 9),
        (["bundles/history-server.json"], "applications", 10),
        (["v1.5.2/events-stream.ndjson"], "events", 5),
        (["v1.9.0/events-batch.json"], "events", 2),
        (["metrics/queue-resource.txt"], "metrics", 6),
    ],
)
def test_row_counts(names, table, rows):
    assert read(*names).tables[table].height == rows


def test_old_units_names_and_times():
    first = read("v0.12/partitions.json").partitions.filter(partition="default")
    assert first.select("cluster", "memory_bytes", "vcores").row(0) == ("mycluster", 10**9, 1.0)
    assert first["state_time"].dt.to_string("%F %T%.9f")[0] == "2021-05-20 06:55:49.018953000"
    assert read("v0.12/queues.json").queues.select("queue", "is_leaf").rows() == [
        ("root", False),
        ("root.default", True),
    ]


def test_failed_reading_and_gpus_of_three_makers():
    history = read("bundles/web-v1.4.0.json")
    counts = [
        entry["totalApplications"]
        for entry in json.loads(sample("yunikorn/bundles/web-v1.4.0.json").read_text())["appHistory"]
    ]
    assert history.history["applications"].to_list() == [None if count == "-1" else int(count) for count in counts]
    assert history.nodes["gpus"].to_list() == [30]
    assert history.queues["priority"].is_null().all()


def test_the_same_config_in_old_and_new_units():
    old, new = read("configs/v0.12.2-queues.yaml"), read("configs/v1.8.0-queues.yaml")
    assert old.queue_configs.equals(new.queue_configs)
    assert "as in 0.12" in old.warnings[0]
    assert new.warnings == []
    search = new.queue_configs.filter(queue="root.search")
    assert search.select("guaranteed_memory_bytes", "max_vcores").row(0) == (400 * 10**9, 60)
    assert new.queue_configs.filter(partition="gpu")["queue"].to_list() == ["root", "root.production", "root.test"]
    # Both files limit two users to `vcore: 10`, which changed its meaning.
    assert wb.compare_queue_configs(old, new).select("before", "after").rows() == [("0.01", "10")] * 2


def test_config_forms():
    fenced = read("configs/configmap-preemption.yaml").queue_configs.filter(queue="root.sandbox")
    assert fenced.select("max_memory_bytes", "max_vcores").row(0) == (1000 * 2**20, 1)
    assert read("configs/configmap-gzip.yaml").queue_configs["queue"][0] == "root"
    assert read("v1.9.0/config.json").placement_rules.equals(read("v1.9.0/config.yaml").placement_rules)


def test_stack_that_was_wrapped_again():
    frames = read("v0.12/stack.txt").stacks
    assert frames["goroutine"].unique().sort().to_list() == [1, 19, 356]
    main = frames.filter(goroutine=1).select("state", "wait_s", "function", "file", "line")
    assert main.rows() == [("chan receive", 26 * 60, "main.main", "/yunikorn/pkg/shim/main.go", 52)]


def test_pending_request_with_times_past_64_bits():
    history = read("v1.9.0/queue-applications.json")
    assert "node constraints" in wb.pending_reasons(history)["reason"]
    assert history.requests["request_time"].is_null().all()
    assert any("2262" in warning for warning in history.warnings)


def test_eagle_trace():
    jobs = wb.read_sacct(sample("traces/nrel-eagle-jobs.csv")).applications
    assert jobs.select(pl.len(), pl.col("application", "user", "partition").n_unique()).row(0) == (1000, 549, 15, 5)
    assert dict(jobs["state"].value_counts().rows()) == {"Completed": 985, "Timeout": 15}
    assert (jobs["gpus"] > 0).sum() == 4
