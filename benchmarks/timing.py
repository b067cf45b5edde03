"""The clock and the fresh process that every area measures with."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Answer = TypeVar("Answer")

# On Linux, ru_maxrss would include the peak of the process that started this one.
_IN_NEW_PROCESS = """
import json, resource, sys, time
started = time.perf_counter()
import workbench as wb
imported = time.perf_counter()
{setup}
loaded = time.perf_counter()
{code}
done = time.perf_counter()
if sys.platform == "linux":
    peak_bytes = 1024 * int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
else:
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps([imported - started, done - loaded, peak_bytes]))
"""


class ProcessCost(NamedTuple):
    import_s: float
    code_s: float
    peak_bytes: int


def timed(call: Callable[[], Answer], repeats: int = 1) -> tuple[float, Answer]:
    """The shortest of some runs in seconds, and the last one's value."""
    times_s = []
    for _ in range(repeats):
        started_s = time.perf_counter()
        value = call()
        times_s.append(time.perf_counter() - started_s)
    return min(times_s), value


def in_new_process(setup: str, code: str) -> ProcessCost:
    """What `code` costs with no compilation cache. It sees `wb`, and runs after `setup`, which is not timed."""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    command = [sys.executable, "-c", _IN_NEW_PROCESS.format(setup=setup, code=code)]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return ProcessCost(*json.loads(output))
