import subprocess
import sys
from contextlib import contextmanager

import pytest

SERVE = [sys.executable, "-c", "from workbench.cli import main; main()", "serve"]


@pytest.fixture(scope="session")
def server_process():
    """Starts `workbench serve` on a free loopback port, and gives its process and its URL."""

    @contextmanager
    def start(*options):
        with subprocess.Popen([*SERVE, "--port", "0", *options], stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process, process.stdout.readline().split()[-1]
            finally:
                process.terminate()

    return start


@pytest.fixture(scope="session")
def serving(server_process):
    """The same, with only the URL."""

    @contextmanager
    def start(*options):
        with server_process(*options) as (_, url):
            yield url

    return start
