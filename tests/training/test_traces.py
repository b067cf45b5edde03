"""Synthetic traces. A link carries 1,000 bytes a microsecond, so each replay can be worked out by hand."""

import json
import pickle
import subprocess
import sys

import pytest

import workbench as wb
from tests.operations.cases import FAULTS
from tests.support import ROOT

FABRIC = wb.clos(8, 8, spines=0, link_gbps=8, latency_us=0)
SIMAI = (ROOT / "data/training/two-layers.simai.txt").read_text()


def kernel(start_us, end_us, name="gemm", stream=7, **args):
    return {
        "ph": "X",
        "cat": "kernel",
        "name": name,
        "ts": start_us,
        "dur": end_us - start_us,
        "args": {"stream": stream, **args},
    }


def nccl(start_us, end_us, collective="allreduce", values=25_000, ranks="[0, 1]", **more):
    details = {"Collective name": collective, "In msg nelems": values, "Out msg nelems": values, "dtype": "Float"}
    details |= {"Process Group Name": ranks, "Process Group Ranks": ranks}
    return kernel(start_us, end_us, "ncclDevKernel_SendRecv", 20, **details, **more)


def profiled(folder, *ranks, world_size=None):
    for rank, events in enumerate(ranks):
        info = {"rank": rank, "world_size": world_size or len(ranks)}
        (folder / f"{rank}.json").write_text(json.dumps({"distributedInfo": info, "traceEvents": events[::-1]}))
    return wb.read_trace(folder)


def replay_us(trace, rate=1):
    return wb.simulate(wb.scale_links(FABRIC, rate), trace.workload()).jct_s * 1e6


def runtime(name, start_us, duration_us=1, thread=1, **args):
    return {"ph": "X", "cat": "cuda_runtime", "name": name, "ts": start_us, "dur": duration_us, "tid": thread} | {
        "args": args
    }


def launched(event, at_us):
    correlation = {"correlation": at_us}
    return [runtime("cudaLaunchKernel", at_us, **correlation), event | {"args": event["args"] | correlation}]


def codes(noted):
    return [notice.code for notice in noted.warnings]


def test_waiting_is_dropped_and_the_slowest_rank_starts_the_call(tmp_path):
    early = [kernel(0, 10), nccl(10, 900), kernel(900, 950)]
    late = [kernel(5000, 5300), nccl(5300, 5400), kernel(5400, 5420)]  # On another clock.
    trace = profiled(tmp_path, early, late)
    assert replay_us(trace) == replay_us(pickle.loads(pickle.dumps(trace))) == pytest.approx(300 + 100 + 50)
    assert trace.calls["transfer_s"].to_list() == pytest.approx([100e-6] * 2)


@pytest.mark.parametrize(("values", "expected_us"), [(25_000, 500), (250_000, 10 + 1000)])
def test_a_call_that_ended_during_compute_overlaps_it(tmp_path, values, expected_us):
    events = [kernel(0, 10), nccl(10, 50, values=values), kernel(11, 500)]
    assert replay_us(profiled(tmp_path, events, events)) == pytest.approx(expected_us)


def test_a_gap_in_which_the_cpu_was_busy_stays(tmp_path):
    launch = {
        "ph": "X",
        "cat": "cuda_runtime",
        "name": "cudaLaunchKernel",
        "ts": 395,
        "dur": 2,
        "args": {"correlation": 1},
    }
    events = [kernel(0, 10), nccl(10, 300), launch, kernel(400, 450, correlation=1)]
    assert replay_us(profiled(tmp_path, events, events)) == pytest.approx(450)
    blocked = [*events, launch | {"name": "cudaStreamSynchronize", "ts": 20, "dur": 290, "args": {}}]
    assert replay_us(profiled(tmp_path, blocked, blocked)) == pytest.approx(10 + 100 + 100 + 50)


@pytest.mark.parametrize(
    ("waiting", "expected_us"),
    [
        ([runtime("cudaStreamSynchronize", 20, 980)], (302, 602)),
        ([runtime("cudaEventQuery", at_us) for at_us in range(20, 1001, 20)], (302, 602)),
        ([runtime("hipStreamQuery", at_us) for at_us in range(20, 1000, 20)], (302, 602)),
        ([runtime("cudaEventQuery", at_us, thread="watchdog") for at_us in range(20, 1001, 20)], (1102, 1102)),
    ],
)
def test_polling_is_waiting(tmp_path, waiting, expected_us):
    early = [kernel(0, 100), nccl(100, 1000), *waiting, *launched(kernel(1002, 1102), 1001)]
    trace = profiled(tmp_path, early, [kernel(0, 100), nccl(100, 200), kernel(200, 300)])
    assert (replay_us(trace), replay_us(trace, 0.25)) == pytest.approx(expected_us)


def named_wait(awaited_stream):
    details = {"correlation": -1, "stream": 7, "wait_on_stream": awaited_stream}
    event = {"ph": "X", "cat": "cuda_sync", "name": "Stream Wait Event", "ts": 20, "dur": 1, "args": details}
    return [runtime("cudaStreamWaitEvent", 20, correlation=-1), event]


@pytest.mark.parametrize(
    ("waiting", "slow_us"),
    [
        ([], 500),
        ([runtime("cudaStreamWaitEvent", 20)], 10 + 400 + 300),
        ([runtime("cudaDeviceSynchronize", 20)], 10 + 400 + 300),
        ([runtime("cudaStreamWaitEvent", 5)], 500),  # Before the call.
        ([runtime("cudaStreamWaitEvent", 10.5)], 500),  # The next kernel began while the call ran.
        (named_wait(20), 10 + 400 + 300),
        (named_wait(21), 500),
    ],
)
def test_a_stream_waits_for_a_call_that_ended_during_compute(tmp_path, waiting, slow_us):
    events = [kernel(0, 10), nccl(10, 110), kernel(11, 200), *waiting, *launched(kernel(200, 500), 30)]
    trace = profiled(tmp_path, events, events)
    assert (replay_us(trace), replay_us(trace, 0.25)) == pytest.approx((500, slow_us))


def test_a_call_holds_up_the_kernels_of_its_own_stream(tmp_path):
    events = [kernel(0, 10), nccl(10, 110), kernel(11, 200), kernel(200, 500, stream=20)]
    assert replay_us(profiled(tmp_path, events, events), 0.25) == pytest.approx(10 + 400 + 300)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("symmetric-kernel", ("all_gather", 16e6, None)),
        ("msccl-kernel", ("all_reduce", 8e6, None)),
        ("send-to-global-rank", ("send", 2e6, 2)),
        ("stray-bytes", ("all_reduce", 8e6, None)),
        ("quote-in-name", ("all_reduce", 8e6, None)),
        ("kernel-at-zero", ("all_reduce", 8e6, None)),
    ],
)
def test_profiles_of_one_call(name, call):
    trace = wb.read_trace(FAULTS / f"{name}.json")
    assert trace.calls["kind", "size_bytes", "peer"].rows() == [call]
    assert trace.compute_s[0] == pytest.approx(2.1e-3)
    assert codes(trace) == ["unrecorded-ranks"] + ["untimed-kernels"] * (name == "kernel-at-zero")


def test_a_batch_is_one_kernel_for_several_calls():
    trace = wb.read_trace(*sorted(FAULTS.glob("batched-sends.*")))
    expected = [(rank, kind, 2e6, 1 - rank) for rank in (0, 1) for kind in ("send", "recv")]
    assert (trace.calls["rank", "kind", "size_bytes", "peer"].rows(), trace.warnings) == (expected, [])
    assert replay_us(trace) == pytest.approx(2100 + 2000)


def test_shortened_lists(tmp_path):
    trace = wb.read_trace(FAULTS / "shortened-splits.json")
    flows = wb.simulate(wb.clos(32, 32, 0), trace.workload()).flows
    assert flows.filter(source="host0", target="host1")["bytes"].sum() == pytest.approx(1.938e6)
    assert "shortened-splits" in codes(trace)
    ranks = f"[{', '.join(map(str, range(0, 58, 2)))}, ..., 78]"
    trace = profiled(tmp_path, [nccl(0, 5, ranks=ranks, **{"Group size": 40})], world_size=80)
    assert trace.calls["group_size"].item() == 40


@pytest.mark.parametrize(
    "name",
    [
        *("ncclSymkDevKernel_AllGather_STMC(Args)", "mscclKernel_Sum", "void deep_ep::internode::dispatch<8>(int)"),
        *("multimem_all_gather_kernel", "kuserbuffers_pushrecv", "vllm::cross_device_reduce_1stage", "Memcpy PtoP"),
    ],
)
def test_what_looks_like_communication_is_never_silently_compute(tmp_path, name):
    (tmp_path / "chakra").mkdir()
    for trace in (
        profiled(tmp_path, [kernel(0, 5, name)]),
        chakra(tmp_path / "chakra", [node(1, 4, duration_us=5, extra=field(2, name))]),
    ):
        assert codes(trace) == ["undescribed-communication"]
        assert name.removeprefix("void ")[:12] in trace.warnings[0]


def test_what_a_profile_lacks_or_mixes_is_said(tmp_path):
    described = nccl(1, 2, ranks="[0]") | {"cat": "cpu_op", "name": "record_param_comms"}
    trace = profiled(tmp_path, [kernel(0, 5, device=0), kernel(0, 5, device=1), described])
    assert codes(trace) == ["several-gpus", "calls-without-kernels"]


def test_unrecorded_groups_copy_the_recorded_one(tmp_path):
    trace = profiled(tmp_path, [nccl(0, 5, "_allgather_base", ranks="[0, 2]")], world_size=4)
    assert trace.calls["size_bytes"].item() == 2 * 100_000
    flows = wb.simulate(FABRIC, trace.workload(ranks=[4, 5, 6, 7])).flows
    assert {(int(a[-1]), int(b[-1])) for a, b in flows["source", "target"].rows()} == {(4, 6), (6, 4), (5, 7), (7, 5)}


def test_an_uneven_all_to_all_keeps_its_splits(tmp_path):
    ranks = [
        [nccl(0, 5, "all_to_allv", values, **{"In split size": rows})]
        for values, rows in ((400, "[1, 3]"), (100, "[1, 1]"))
    ]
    flows = wb.simulate(FABRIC, profiled(tmp_path, *ranks).workload()).flows
    assert flows["source", "bytes"].rows() == [("host0", 1200), ("host1", 200)]


def test_a_peer_is_counted_within_the_job(tmp_path):
    send, receive = (
        nccl(40, 45, "send", ranks="[1, 2]", **{"Dst Rank": 2}),
        nccl(0, 70, "recv", ranks="[1, 2]", **{"Src Rank": 1}),
    )
    trace = profiled(tmp_path, [kernel(0, 1)], [kernel(0, 40), send], [receive, kernel(70, 100)])
    assert trace.calls["rank", "kind", "peer"].rows() == [(1, "send", 2), (2, "recv", 1)]
    assert replay_us(trace) == pytest.approx(40 + 100 + 30)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            [nccl(0, 5), nccl(6, 9, "broadcast")],
            "call 2 .* all_reduce of 100,000 bytes on rank 0 .* broadcast .* rank 1",
        ),
        ([nccl(0, 5, values=1), nccl(6, 9)], "call 1 .* but all_reduce of 4 bytes on rank 1"),
        ([nccl(0, 5)], "call 2 .* rank 1 .* never makes it"),
        ([nccl(0, 5, ranks="[1, 5]")], "talks to rank 5"),
        ([nccl(0, 5) | {"dur": "long"}], "not as the PyTorch profiler writes it"),
        ([], "no GPU kernels"),
    ],
)
def test_faults_name_the_call_or_the_file(tmp_path, other, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        profiled(tmp_path, [nccl(0, 5), nccl(6, 9)], other)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def field(number, value):
    if isinstance(value, int):
        return varint(8 * number) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(8 * number + 2) + varint(len(content)) + content


def node(identity, kind, after=(), duration_us=0, extra=b"", **attributes):
    listed = [field(10, field(1, name) + field(29 if isinstance(v, str) else 13, v)) for name, v in attributes.items()]
    parts = [field(1, identity), field(3, kind), field(5, b"".join(map(varint, after))), field(7, duration_us), extra]
    content = b"".join(parts + listed)
    return varint(len(content)) + content


def chakra(folder, *ranks):
    for rank, nodes in enumerate(ranks):
        (folder / f"job.{rank}.et").write_bytes(b"\0" + b"".join(nodes))
    return wb.read_trace(folder)


def test_chakra_groups_come_from_the_metadata_node(tmp_path):
    groups = json.dumps([{"pg_name": "a", "ranks": [0, 2]}, {"pg_name": "b", "ranks": [1, 3]}])
    metadata = node(9, 1, extra=field(2, "## process_group:init ##") + field(8, field(1, f"['{groups}']")))
    ranks = [
        [
            metadata,
            node(0, 4, [1], 7),
            node(1, 7, [2], comm_type=2, comm_size=5000, pg_name="ab"[rank % 2]),
            node(2, 4, [], 10 * rank),
        ]
        for rank in range(4)
    ]
    trace = chakra(tmp_path, *ranks)
    assert trace.calls["size_bytes", "group_size", "operation"].rows() == [(10_000, 2, rank % 2) for rank in range(4)]
    assert replay_us(trace) == pytest.approx(30 + 5 + 7)


def test_chakra_compute_shares_its_gpu(tmp_path):
    assert replay_us(wb.read_trace(FAULTS / "three-kernels.0.et")) == pytest.approx(3000)
    # What is ready runs during the call, although its id is higher than that of what waits for the call.
    nodes = [node(1, 7, comm_type=0, comm_size=100_000), node(2, 4, [1], 10), node(3, 4, [], 60), node(4, 4, [], 60)]
    assert replay_us(chakra(tmp_path, nodes, nodes)) == pytest.approx(60 + 60 + 10)


def test_simai_vpp_is_named():
    trace = wb.read_trace(FAULTS / "vpp.simai.txt")
    assert replay_us(trace) == pytest.approx(24_000 * (1 + 3 / 2))
    assert codes(trace) == ["simai-vpp"]
    assert wb.read_trace(ROOT / "data/training/two-layers.simai.txt").warnings == []


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node(1, 4, [2]), node(2, 4, [1])], "depends on itself"),
        ([node(1, 4), node(1, 4)], "same id"),
        ([node(1, 7, comm_type=12, comm_size=1)], "comm_type 12"),
        ([node(1, 7, comm_type=0)], "node 1: comm_size"),
        ([node(1, 4, duration_us=5)[:-1]], "cut off"),
        ([], "no Chakra nodes"),
    ],
)
def test_faulty_chakra_files(tmp_path, nodes, message):
    with pytest.raises(wb.WorkbenchError, match=f"job.0.et.*{message}"):
        chakra(tmp_path, nodes)


def test_simai_weight_gradients_overlap_the_backward_pass(tmp_path):
    path = tmp_path / "job.txt"
    layer = "x -1 1000 NONE 0 2000 none 0 3000 AllReduce 4000 1\r\n"
    path.write_text(f"\ufeff\nPOLICY model_parallel_NPU_group: 1\n\n2\n{layer}{layer}\n")
    assert replay_us(wb.read_trace(path, ranks=2)) == pytest.approx(2 * 6 + 4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n5\n", "\n6\n", "of which there are 5"),
        ("ALLREDUCE 262144000", "ALLREDUSE 262144000", "line 3.*'ALLREDUCE'"),
        ("262144000", "-5", "line 3: '-5'"),
        ("262144000 1", "262144000", "line 3 has 11 fields"),
        ("all_gpus: 16", "all_gpus: 12", "does not divide 12"),
        ("model_parallel", "parallel", "is not a trace"),
    ],
)
def test_faulty_simai_files(tmp_path, old, new, message):
    (tmp_path / "job.txt").write_text(SIMAI.replace(old, new))
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.read_trace(tmp_path / "job.txt")


def test_a_size_that_contradicts_the_files_is_refused():
    with pytest.raises(wb.WorkbenchError, match=r"16 by .* and 8 by ranks"):
        wb.read_trace(ROOT / "data/training/two-layers.simai.txt", ranks=8)


def test_a_job_is_read_beside_a_fabric(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text("model: {layers: 2, hidden: 512, mlp_hidden: 1024, sequence: 512}\ndata: 4\n")
    command = [sys.executable, "-m", "workbench", "run", ROOT / "data/small.onex.yaml", path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "on 4 GPUs (data 4)" in printed.stdout
    assert "tokens a second" in printed.stdout
    assert "400 TFLOP/s" in printed.stderr
    with pytest.raises(wb.WorkbenchError, match=r"job\.yaml needs 4 GPUs, but clos has only 2"):
        wb.read_job(wb.clos(2), path)
    with pytest.raises(wb.WorkbenchError, match="size cannot be set for a training file"):
        wb.read_job(wb.clos(4), {"files": path, "size": "1GB"})


def test_a_file_is_known_by_its_content(tmp_path):
    path = tmp_path / "job"
    path.write_bytes(b"data: 4\rmodel:\r  layers: 2\r  hidden: 512\r  mlp_hidden: 1024\r  sequence: 512\r")
    assert wb.read_job(wb.clos(4), path).workload.gpus == 4
    path.write_bytes(path.read_bytes().replace(b"model", b"modle"))
    with pytest.raises(wb.WorkbenchError, match="neither a training file"):
        wb.read_job(wb.clos(4), path)
