"""Tries inputs far past each limit under a memory cap, and prints what came of each. Run by test_limits.py."""

import gzip
import json
import resource
import tempfile
import time
from functools import partial, reduce
from pathlib import Path

import workbench as wb
from tests.infra.documents import device, edge, graph, proto

BILLION = 10**9
SPARE_BYTES = 600 << 20


def changed(document, *path, to):
    reduce(lambda tree, key: tree[key], path[:-1], document)[path[-1]] = to
    return document


def nested_devices(levels, count):
    devices = [device(f"d{level}", **{f"d{level + 1}": ("device", count)}) for level in range(levels)]
    instance = {"name": "top", "device": "d0", "count": 1}
    return {"devices": [*devices, device(f"d{levels}", xpu=("xpu", 1))], "instances": [instance]}


def onex_loops(levels, iterations):
    step = {"name": "send", "choice": "scatter", "scatter": {"sources": ["a"], "destinations": ["b"]}}
    step["scatter"]["flow_profile_name"] = "data"
    for level in range(levels):
        step = {"name": f"loop {level}", "choice": "loop", "loop": {"iterations": iterations, "children": [step]}}
    hosts = [{"name": name, "address": f"192.0.2.{number}"} for number, name in enumerate("ab", 1)]
    return {"hosts": hosts, "dataflow": {"flow_profiles": [{"name": "data", "data_size": 1}], "workload": [step]}}


def files():
    laughs = ["a0: &a0 [x]"] + [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(9)]
    return {
        "a gzip bomb": gzip.compress(bytes(1 << 24)) * 1024,
        "an alias bomb": "\n".join(laughs).encode(),
        "a long text aliased": f"a: &a {'x' * 10**6}\nb: [{', '.join(['*a'] * 10**4)}]".encode(),
        "deep JSON": b"[" * 10**6,
        "deep YAML": b"a: " + b"{a: " * 10**6,
        "a billion instances": changed(proto(), "deviceInstances", "host", "count", to=BILLION),
        "a billion components": changed(graph(), "devices", 0, "components", 0, "count", to=BILLION),
        "a billion by nesting": nested_devices(9, 10),
        "devices nested deeply": nested_devices(2000, 1),
        "a billion links": changed(
            graph(edge("host nic", "host nic", scheme="many2many")), "instances", 0, "count", to=10**5
        ),
        "one wide slice many times": changed(
            graph(*[edge("host nic", "leaf port")] * 10**4), "instances", 0, "count", to=10**5
        ),
        "a long name many times": changed(
            changed(graph(), "instances", 0, "name", to="x" * 10**5), "instances", 0, "count", to=10**5
        ),
        "ONEx loops nested deeply": onex_loops(200, 2),
    }


def cases(folder):
    found = {}
    for name, content in files().items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        found[name] = partial(wb.read_fabric, folder / name)
    with (folder / "huge").open("wb") as file:
        file.truncate(2 * BILLION)
    small, step = wb.clos(4, 2), wb.all_reduce(4, 1)
    loops = reduce(lambda body, _: wb.repeat(body, 1000), range(3), step)
    simulate = partial(wb.simulate, progress=False)
    return found | {
        "a huge file": partial(wb.read_fabric, folder / "huge"),
        "a billion hosts": partial(wb.clos, BILLION),
        "a billion ranks": partial(wb.all_reduce, BILLION, 1),
        "loops nested deeply": partial(reduce, lambda body, _: wb.repeat(body, 2), range(10**6), step),
        "a sequence doubled": partial(reduce, lambda body, _: wb.sequence(body, body), range(30), step),
        "a billion iterations beside other traffic": partial(simulate, small, wb.parallel(loops, step)),
        "a billion flows": partial(simulate, wb.clos(32_000, 32, spines=1), wb.all_to_all(32_000, 1)),
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        ready = cases(Path(folder))
        wb.simulate(wb.clos(2, 2), wb.all_to_all(2, 1), progress=False)  # So that libraries start their threads first.
        used_bytes = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + SPARE_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 120,) * 2)  # Ends a case that would hang.
        for name, attempt in ready.items():
            try:
                outcome = f"accepted: {attempt()!r}"
            except (wb.WorkbenchError, MemoryError) as error:
                outcome = f"{type(error).__name__}: {error}"
            print(json.dumps([name, outcome]), flush=True)


if __name__ == "__main__":
    main()
