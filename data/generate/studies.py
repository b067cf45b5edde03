"""Writes the synthetic config that the sizing notebook starts from. Run it as `python data/generate/studies.py`."""

from pathlib import Path

import yaml

import workbench as wb
from workbench.formats.onex.writer import onex_document

HEADER = """\
# Synthetic: 96 hosts in 6 racks under 4 spines at 1:1, training a mixture of experts that live in the first two racks.
# Written by data/generate/studies.py, in the shape of ONEx 0.0.48.
"""


def collective(name, kind, profile, nodes):
    return {"name": name, "choice": kind, kind: {"flow_profile_name": profile, "nodes": nodes}}


if __name__ == "__main__":
    fabric = wb.clos(hosts=96, hosts_per_leaf=16, spines=4, link_gbps=200).replace(name="sizing")
    sizes_bytes = {"gradients": 512 << 20, "tokens": 8 << 20}
    steps = [
        {"name": "forward and backward", "choice": "compute", "compute": {"simulated": {"duration": 0.08}}},
        collective("expert all-to-all", "all_to_all", "tokens", fabric.endpoints[:32]),
        collective("gradient all-reduce", "all_reduce", "gradients", fabric.endpoints),
    ]
    dataflow = {
        "flow_profiles": [
            {"name": name, "data_size": size, "rdma": {"choice": "rocev2"}} for name, size in sizes_bytes.items()
        ],
        "workload": [{"name": "training", "choice": "loop", "loop": {"iterations": 10, "children": steps}}],
    }
    config = {"name": fabric.name, "dataflow": dataflow, **onex_document(fabric)}
    text = yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=116)
    (Path(__file__).parent.parent / "sizing.onex.yaml").write_text(HEADER + text, encoding="utf-8", newline="\n")
