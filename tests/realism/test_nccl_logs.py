import gzip
from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import ROOT, sample

LOG = """\
# Collective test starting: all_reduce_perf
#  Rank  0 Group  0 Pid 1 on nœud1 device  0 [0x01] GPU
#  Rank  1 Group  0 Pid 2 on nœud1 device  1 [0x02] GPU
#  Rank  2 Group  0 Pid 3 on 节点2 device  0 [0x01] GPU
#  Rank  3 Group  0 Pid 4 on 节点2 device  1 [0x02] GPU
#    size   count   type redop root   time  algbw  busbw #wrong   time  algbw  busbw #wrong
     1000     250  float   sum   -1  10.00   0.10   0.15      0  11.00   0.09   0.14      0
  1000000  250000  float   sum   -1  50.00  20.00  30.00      0  51.00  19.61  29.41      0
# Avg bus bandwidth    : 15
"""
UNNAMED = LOG.split("\n", 1)[1]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")

    def read(content, name="test.log", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return wb.read_nccl_tests(folder / name, **options)

    return read


def prefixed(prefix):
    return "".join(prefix + line for line in LOG.splitlines(keepends=True))


@pytest.mark.parametrize(
    "content",
    [
        *(LOG, UNNAMED, "\ufeff" + LOG.replace("\n", " \r\n\r\n"), LOG.upper(), LOG.replace(" ", "\u00a0")),
        *(gzip.compress(LOG.encode(), mtime=0), "Friday's test\n$ mpirun -np 4 all_reduce_perf\n" + LOG),
        *map(prefixed, (" 0: ", "[1,0]<stdout>:", "[default0]:", "2025-03-01T10:00:00.123Z ", "\x1b[0m")),
        LOG.replace("-1  50.00", "-1node1:11:12 [0] NCCL INFO a\nnode2:1:2 [1] NCCL INFO comm 0x1\n  50.00"),
        LOG.replace("0.14      0\n", "0.14      0\nnode1:11:12 [0] NCCL INFO Channel 00 : 0 1 2 3 4 5 6 7 8 9 10 11\n"),
        LOG.replace(" root", "").replace("   -1", "").replace("#wrong", "error").replace("      0", " 2e-07"),
        LOG.replace("#wrong\n", "#wrong timestamp\n").replace("      0\n", "      0 2025-03-01 10:00:00\n"),
    ],
    ids=lambda _: "",
)
def test_a_log_as_users_have_it(read, content):
    rows = read(content).select("collective", "ranks", "hosts", "size_bytes", "time_us", "in_place_time_us").rows()
    assert rows == [("all_reduce", 4, 2, 1e3, 10, 11), ("all_reduce", 4, 2, 1e6, 50, 51)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (LOG.replace("51.00  19.61  29.41      0", ""), "line 8: this row has 9 cells"),
        (LOG.replace("50.00", "50,00"), "line 8: cannot read time"),
        (LOG.replace("250000  float", "250000  f?oat?").replace("  1000000", "x 1000000"), "line 8"),
        (LOG.replace("#    size", "#"), "line 7: no '# size"),
        (LOG.replace("Rank  1", "Rank  0"), "Give ranks="),
        (LOG.replace("30.00", "15.00"), "do not fit all_reduce on 4 ranks"),
        (LOG.replace("  ", ";"), "no rows"),
    ],
    ids=lambda _: "",
)
def test_a_damaged_log_names_the_cause(read, content, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        read(content)


def test_an_unnamed_collective_is_told_by_its_columns_or_file_name(read):
    scattered = UNNAMED.replace("30.00", "15.00")
    gathered = scattered.replace("sum", "none")
    assert read(scattered)["collective"][0] == "reduce_scatter"
    assert read(gathered, "AllToAll-4.out")["collective"][0] == "all_to_all"
    assert read(gathered, collective="allgather")["collective"][0] == "all_gather"
    with pytest.raises(wb.WorkbenchError, match="Say which with collective="):
        read(gathered)


def test_rows_without_their_devices_need_ranks(read):
    assert read(LOG[LOG.index("#    size") :], ranks=4).select("ranks", "hosts").row(0) == (4, None)


@pytest.mark.parametrize(
    ("log", "prefix", "sweeps"),
    [
        ("alps-4n-all_reduce.log", "alps-4n", 1),
        ("h100-1n-five-collectives.log", "h100-1n", 5),
        ("degraded-aicr-2n-all_reduce-sharp-off-then-on.log", "degraded-aicr", 2),
    ],
)
def test_real_logs_match_the_published_table(log, prefix, sweeps):
    runs = wb.read_nccl_tests(sample(f"nccl/{log}"))
    table = pl.read_csv(sample("nccl/measured.csv"), infer_schema_length=None)
    table = table.filter(pl.col("run_id").str.starts_with(prefix))
    expected = table.select(pl.col("collective").replace("alltoall", "all_to_all"), "nodes", "size_bytes", "time_us")
    found = runs.filter(pl.col("collective") != "sendrecv").select("collective", "hosts", "size_bytes", "time_us")
    assert sorted(found.rows()) == sorted(expected.rows())
    assert runs["run"].n_unique() == sweeps


@given(st.lists(st.tuples(st.integers(1, 2**40), st.integers(1, 10**8)), min_size=1, max_size=8), st.integers(2, 9))
def test_printed_rows_are_read_back(read, rows, ranks):
    lines = [f"# Rank {rank} Group 0 Pid 1 on n{rank} device 0" for rank in range(ranks)] + [LOG.split("\n")[5]]
    for size, hundredths in rows:
        algbw = size / hundredths / 10
        lines.append(f"{size} 1 half sum -1" + f" {hundredths / 100} {algbw:.2f} {algbw * (2 - 2 / ranks):.2f} 0" * 2)
    table = read("\n".join(lines), collective="all_reduce")
    assert table.select("size_bytes", "time_us", "ranks").rows() == [(size, time / 100, ranks) for size, time in rows]


@given(st.data(), st.sampled_from([LOG, UNNAMED, (ROOT / "data/training/dense.yaml").read_text()]))
def test_damage_raises_only_workbench_errors(tmp_path_factory, data, text):
    start = data.draw(st.integers(0, len(text)))
    junk = data.draw(st.text(max_size=4) | st.sampled_from(["\n", "N/A", "9" * 30, "-", "1e999", ": "]))
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text[:start] + junk + text[start + data.draw(st.integers(0, 30)) :])
    with suppress(wb.WorkbenchError):
        assert wb.read_nccl_tests(path)["time_us"].is_finite().all()
    with suppress(wb.WorkbenchError):
        assert wb.read_training_step(path).step_count
