"""`python -m benchmarks [AREA...] [--device gpu]` prints each figure beside its target, as Markdown."""

import argparse
import importlib
import os

from benchmarks.figures import print_figures

AREAS = (
    "buying",
    "cluster",
    "cabling",
    "diagnosis",
    "engine",
    "infiniband",
    "infra",
    "layouts",
    "routing",
    "scheduler",
    "serving",
    "slopes",
    "studies",
    "training",
    "validation",
    "widgets",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("areas", nargs="*", default=AREAS, help=f"any of {', '.join(AREAS)}; all by default")
parser.add_argument("--device", help="where the engine's figures are measured: cpu, gpu or tpu")
arguments = parser.parse_args()
os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)  # First calls must really compile.

for area in arguments.areas:
    options = {"device": arguments.device} if area == "engine" else {}
    print(f"\n### {area}\n")
    print_figures(importlib.import_module(f"benchmarks.{area}").measure(**options))
