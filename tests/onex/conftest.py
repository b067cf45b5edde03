import subprocess
import sys
from contextlib import contextmanager

import pytest

SERVE = [sys.executable, "-c", "from workbench.cli import main; main()", "serve"]


@pytest.fixture(scope="session")
def serving():
    """Starts `workbench serve` on a free loopback port, and gives its URL."""

    @contextmanager
    def start(*options):
        with subprocess.Popen([*SERVE, "--port", "0", *options], stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process.stdout.readline().split()[-1]
            finally:
                process.terminate()

    return start
