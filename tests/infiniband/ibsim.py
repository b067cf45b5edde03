"""ibsim, with the real tools on it."""

import os
import subprocess
import time
import uuid
from contextlib import contextmanager

from tests.support import program


@contextmanager
def simulated(cabling, folder):
    """Yields a function that runs a tool against ibsim. Without `ibsim-run`, the tools would use real hardware.

    Its attribute `console` types a command into the simulator, and waits until that has been carried out.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("IBSIM_", "SIM_"))}
    environment |= {"IBSIM_SOCKNAME": f"wb{uuid.uuid4().hex}", "OSM_TMP_DIR": str(folder), "OSM_CACHE_DIR": str(folder)}
    place, log = {"env": environment, "cwd": folder, "text": True}, folder / "ibsim.log"

    def run(tool, *arguments, check=True):
        command = [program("ibsim-run"), program(tool), *map(str, arguments)]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, check=check, timeout=60, **place
        ).stdout

    def wait_for(text, count=1):
        deadline = time.monotonic() + 30
        while log.read_text().count(text) < count:
            assert simulator.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    def console(line):
        prompts = log.read_text().count("sim> ")
        print(line, file=simulator.stdin, flush=True)
        wait_for("sim> ", prompts + 1)

    run.console = console
    command = [program("stdbuf"), "-o0", program("ibsim"), "-s", cabling]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, **place) as simulator,
    ):
        try:
            wait_for("sim> ")
            yield run
        finally:
            simulator.kill()
