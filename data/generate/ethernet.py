"""Writes the synthetic Ethernet files in data/ethernet/. Run it as `python data/generate/ethernet.py`.

The cluster is made up: 2 units of 8 hosts with 8 NICs, a leaf for each rail of a unit, and 4 spines with two cables to
each leaf. What was built differs from the plan: gpu03 has two rails swapped, and leaf12 lacks its cables to spine1.
"""

from collections import defaultdict
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "ethernet"
UNITS, HOSTS, RAILS, SPINES, PARALLEL = 2, 8, 8, 4, 2

End = tuple[str, str]


def port(number: int) -> str:
    return f"Ethernet{8 * number}"


def planned() -> dict[End, End]:
    cables = {}
    for leaf in range(UNITS * RAILS):
        unit, rail = divmod(leaf, RAILS)
        for host in range(HOSTS):
            cables[f"gpu{unit * HOSTS + host:02}", f"rail{rail}"] = (f"leaf{leaf:02}", port(host))
        for uplink in range(SPINES * PARALLEL):
            spine, nth = divmod(uplink, PARALLEL)
            cables[f"leaf{leaf:02}", port(HOSTS + uplink)] = (f"spine{spine}", port(leaf * PARALLEL + nth))
        cables[f"leaf{leaf:02}", "eth0"] = ("oob1", f"Ethernet{leaf}")
    return cables


def built() -> dict[End, End]:
    cables = planned()
    first, second = ("gpu03", "rail2"), ("gpu03", "rail3")
    cables[first], cables[second] = cables[second], cables[first]
    return {near: far for near, far in cables.items() if (near[0], far[0]) != ("leaf12", "spine1")}


def cable_list(cables: dict[End, End]) -> str:
    rows = [",".join([*near, *far, "1G" if near[1] == "eth0" else "400G"]) for near, far in cables.items()]
    return "\n".join(["Synthetic cabling plan", "A Device,A Port,Z Device,Z Port,Speed", *rows, ""])


def lldp_tables(cables: dict[End, End]) -> dict[str, str]:
    """Each switch's `show lldp table`, as SONiC prints it."""
    heard = defaultdict(list)
    for ends in cables.items():
        for (device, own), (peer, theirs) in (ends, ends[::-1]):
            is_host = peer.startswith("gpu")
            heard[device].append((own, peer + ".example.net" * is_host, theirs, "O" if is_host else "BR", theirs))
    header = ("LocalPort", "RemoteDevice", "RemotePortID", "Capability", "RemotePortDescr")
    widths = (11, 17, 12, 10, 15)

    def table(rows: list[tuple[str, ...]]) -> str:
        cells = [header, ["-" * width for width in widths], *rows]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join(["# Synthetic", *lines, "-" * 50, f"Total entries displayed:  {len(rows)}", ""])

    return {device: table(rows) for device, rows in heard.items() if device.startswith(("leaf", "spine"))}


def write(folder: Path = FOLDER) -> None:
    (folder / "lldp").mkdir(parents=True, exist_ok=True)
    (folder / "plan.csv").write_text(cable_list(planned()))
    for device, text in lldp_tables(built()).items():
        (folder / "lldp" / f"{device}.txt").write_text(text)


if __name__ == "__main__":
    write()
