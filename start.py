"""Sets up .venv beside this file on first use, then runs one command in it. Needs only Python 3.11 or later.

python start.py lab [JupyterLab options]    open JupyterLab on the first notebook
python start.py test [pytest options]       run the quick tests; with -m "" all of them
python start.py docs                        build the manual as a site, in build/site
python start.py install                     only set up
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
COMPILE = "from workbench.engine.local.driver import compile_kernel; compile_kernel()"
COMMANDS = {
    "lab": ["-m", "workbench", "lab"],
    "test": ["-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", "-m", "not slow"],
    "docs": ["-m", "docs.build_site"],
    "install": [],
}


def install() -> None:
    """Install the pinned versions, unless this checkout's are there already."""
    pins = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp, wanted = ENVIRONMENT / "installed.sha256", hashlib.sha256(bytes(ROOT) + pins).hexdigest()
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}. This takes a few minutes the first time.", flush=True)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, clear=True, symlinks=os.name != "nt")
    for step in (["ensurepip"], ["pip", "install", "--constraint", "constraints.txt", "--editable", ".[dev]"]):
        if subprocess.call([PYTHON, "-m", *step], cwd=ROOT):
            sys.exit(f"{step[0]} failed, as it says above. Mend that and run this command again.")
    # Otherwise the first simulation would stop for half a minute to do this.
    if subprocess.call([PYTHON, "-c", COMPILE], cwd=ROOT):
        sys.exit("Compiling the simulator failed, as it says above. Mend that and run this command again.")
    stamp.write_text(wanted)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Fabric Workbench needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    install()
    if arguments := COMMANDS[sys.argv[1]]:
        os.chdir(ROOT)
        os.environ["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', '')}"
        command = [str(PYTHON), *arguments, *sys.argv[2:]]
        if os.name == "nt":  # There, exec returns to the prompt while the program still runs.
            sys.exit(subprocess.call(command))
        os.execv(PYTHON, command)


if __name__ == "__main__":
    main()
