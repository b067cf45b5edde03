"""Writes the synthetic ONEx configs in data/. Run it as `python data/generate/onex.py`."""

from pathlib import Path

DATA = Path(__file__).parent.parent

CONFIG = """\
# Synthetic: {summary}
# Written by data/generate/onex.py, in the shape of ONEx 0.0.48.
name: {name}
layer1_profiles:
- {{name: 200G, link_speed: speed_200_gbps}}
dataflow:
  flow_profiles:
  - {{name: gradients, data_size: {gradient_bytes}, choice: rdma, rdma: {{choice: rocev2}}}}
  - {{name: tokens, data_size: {token_bytes}, choice: rdma, rdma: {{choice: rocev2}}}}
  workload:
  - name: training
    choice: loop
    loop:
      iterations: {iterations}
      children:
      - name: forward and backward
        choice: compute
        compute: {{choice: simulated, simulated: {{duration: {compute_s}}}}}
      - name: gradient all-reduce
        choice: all_reduce
        all_reduce:
          type: ring
          flow_profile_name: gradients
          nodes: [
{ring}
          ]
      - name: expert all-to-all
        choice: all_to_all
        all_to_all:
          flow_profile_name: tokens
          nodes: [
{experts}
          ]
fabric:
  choice: clos
  clos:
    spine: {{count: {spines}, downlink_ecmp_mode: random_spray}}
    pods:
    - {{count: {pods}, pod_profile_name: pod}}
    pod_profiles:
    - name: pod
      pod_switch: {{count: {pod_switches}, uplink_ecmp_mode: random_spray, downlink_ecmp_mode: random_spray}}
      pod_to_spine_oversubscription: "1:1"
      tors:
      - {{count: {racks}, tor_profile_name: rack}}
    tor_profiles:
    - name: rack
      uplink_ecmp_mode: random_spray
      tor_to_pod_oversubscription: {{ratio: "{ratio}", host_capacity: {rack_hosts}}}
    host_links:
{host_links}
hosts:
{hosts}
"""


def name_lines(names, per_line=16):
    lines = (", ".join(names[start : start + per_line]) for start in range(0, len(names), per_line))
    return ",\n".join(" " * 12 + line for line in lines)


def write(name, *, pods, racks, rack_hosts, expert_racks, **settings):
    """The experts fill the first `expert_racks` racks of every pod."""
    places = [(pod, rack, slot) for pod in range(pods) for rack in range(racks) for slot in range(rack_hosts)]
    hosts = {f"h{number}": place for number, place in enumerate(places)}
    text = CONFIG.format(
        name=name,
        pods=pods,
        racks=racks,
        rack_hosts=rack_hosts,
        ring=name_lines(list(hosts)),
        experts=name_lines([host for host, (_, rack, _) in hosts.items() if rack < expert_racks]),
        host_links="\n".join(
            f"    - {{host_name: {host}, tor: {{pod_index: {pod + 1}, switch_index: {rack + 1}}}}}"
            for host, (pod, rack, _) in hosts.items()
        ),
        hosts="\n".join(
            f"- {{name: {host}, address: 10.{pod + 1}.{rack + 1}.{slot + 1}, l1_profile_name: 200G}}"
            for host, (pod, rack, slot) in hosts.items()
        ),
        **settings,
    )
    (DATA / f"{name}.onex.yaml").write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    write(
        "clos-1024",
        summary="1,024 hosts in 4 pods of 16 racks, 4:1 at the ToRs, training a mixture of experts.",
        pods=4,
        racks=16,
        rack_hosts=16,
        expert_racks=2,
        pod_switches=4,
        spines=4,
        ratio="4:1",
        iterations=10,
        compute_s=0.05,
        gradient_bytes=512 << 20,
        token_bytes=8 << 20,
    )
    write(
        "small",
        summary="16 hosts in 2 pods of 2 racks, 2:1 at the ToRs, training a mixture of experts.",
        pods=2,
        racks=2,
        rack_hosts=4,
        expert_racks=2,
        pod_switches=2,
        spines=2,
        ratio="2:1",
        iterations=3,
        compute_s=0.02,
        gradient_bytes=256 << 20,
        token_bytes=64 << 20,
    )
