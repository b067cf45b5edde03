"""Writes the synthetic InfraGraph and infra.proto clusters in data/. Run it as `python data/generate/infra.py`."""

from pathlib import Path

import workbench as wb
from workbench.files import write_text
from workbench.formats.documents import format_yaml
from workbench.formats.infra.writer import infra_document

DATA = Path(__file__).parent.parent
HEADER = "# Synthetic: {}\n# Written by data/generate/infra.py, in the shape of {}.\n"

RAILS = """\
name: rails-256
devices:
- name: server
  components:
  - {name: gpu, count: 8, choice: xpu}
  - {name: nic, count: 8, choice: nic}
  - {name: gpu_switch, count: 1, choice: switch}
  links:
  - {name: pcie, physical: {bandwidth: {gigabytes_per_second: 63}}}
  - {name: scale_up, physical: {bandwidth: {gigabytes_per_second: 450}, latency: {ns: 500}}}
  edges:
  - {ep1: {component: gpu}, ep2: {component: nic}, link: pcie, scheme: one2one}
  - {ep1: {component: gpu}, ep2: {component: gpu_switch}, link: scale_up, scheme: many2many}
- name: switch
  components:
  - {name: asic, count: 1, choice: switch}
  - {name: port, count: 64, choice: port}
  links:
  - {name: backplane}
  edges:
  - {ep1: {component: asic}, ep2: {component: port}, link: backplane, scheme: many2many}
links:
- {name: 400G, physical: {bandwidth: {gigabits_per_second: 400}, latency: {us: 1}}}
instances:
- {name: host, device: server, count: 32}
- {name: leaf, device: switch, count: 8}
- {name: spine, device: switch, count: 2}
edges:
"""
EDGE = '- {{ep1: {{instance: "{}", component: "{}"}}, ep2: {{instance: "{}", component: "{}"}}, link: 400G}}\n'


def main() -> None:
    rails = [EDGE.format("host", f"nic[{rail}]", f"leaf[{rail}]", "port[0:32]") for rail in range(8)]
    uplinks = [
        EDGE.format("leaf", f"port[{32 + 8 * spine}:{40 + 8 * spine}]", f"spine[{spine}]", "port") for spine in range(2)
    ]
    header = HEADER.format("32 servers of 8 GPUs on 8 rails, oversubscribed 2:1 at the leaves.", "InfraGraph")
    write_text(DATA / "rails-256.infra.yaml", header + RAILS + "".join(rails + uplinks))

    small = wb.clos(hosts=8, hosts_per_leaf=4, spines=2, oversubscription=2, link_gbps=200)
    header = HEADER.format("8 hosts under 2 leaves and 2 spines, oversubscribed 2:1.", "infra.proto 1.x")
    write_text(DATA / "small.infra.yaml", header + format_yaml(infra_document(small)))


if __name__ == "__main__":
    main()
