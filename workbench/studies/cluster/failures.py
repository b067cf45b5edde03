"""What failures cost. Those that stop a job are too rare to sample, so their cost is an expectation.

A cable or switch stops a job if it is a NIC's only way out. Traffic goes round any other, so those are drawn as down.
"""

from dataclasses import dataclass, fields

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from workbench.checks import flag, number
from workbench.fabric.core import Fabric
from workbench.fabric.grouping import DEVICE_OF_NODE
from workbench.fabric.schemas import SCALE_UP
from workbench.notices import Notice, assumption
from workbench.studies.cluster.host_tree import HostTree
from workbench.units import YEAR_S
from workbench.wording import duration


@dataclass(frozen=True)
class FailureRates:
    """How often parts fail, and what a job loses by it. The defaults are from published clusters.

    Attributes:
        host_per_year: How often one host stops its job, for any reason but the network.
        cable_per_year, switch_per_year: How often one cable, with its optics, or one switch fails.
        repair_s: How long a failed cable or switch stays down.
        restart_s: From a stop until the job runs again.
        checkpoint_s: How long a checkpoint pauses a job. Jobs take them at the best interval.

    >>> round(wb.FailureRates(restart_s=600, checkpoint_s=60).useful_share(2048 * 6.5e-3 * 365.25), 3)
    0.793
    """

    host_per_year: float = 1.27
    cable_per_year: float = 0.0144
    switch_per_year: float = 0.0061
    repair_s: float = 86_400.0
    restart_s: float = 600.0
    checkpoint_s: float = 60.0

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            object.__setattr__(self, name, number(getattr(self, name), name, positive=name == "checkpoint_s"))

    def useful_share(self, stops_per_year: float) -> float:
        """The share of a job's time that is neither a checkpoint, a restart nor lost work, by Daly's formula.

        Args:
            stops_per_year: How often anything stops the job.

        Returns:
            A number up to 1.

        >>> wb.FailureRates().useful_share(0)
        1.0
        """
        if not number(stops_per_year, "stops_per_year"):
            return 1.0
        between_s = YEAR_S / stops_per_year
        interval_s = np.sqrt(2 * self.checkpoint_s * between_s)
        cycle = (interval_s + self.checkpoint_s) / between_s
        return float(interval_s / between_s * np.exp(-self.restart_s / between_s - cycle) / -np.expm1(-cycle))


def failure_rates(failures: bool | FailureRates) -> FailureRates | None:
    if isinstance(failures, FailureRates):
        return failures
    return FailureRates() if flag(failures, "failures, unless it is a wb.FailureRates,") else None


def failure_notice(rates: FailureRates | None) -> Notice:
    if rates is None:
        return assumption("no-failures", "Nothing fails, and jobs take no checkpoints.")
    return assumption(
        "failure-rates",
        f"In a year, a host is assumed to fail {rates.host_per_year:g} times, a cable {rates.cable_per_year:g} and a "
        f"switch {rates.switch_per_year:g}. A repair takes {duration(rates.repair_s)}, a restart "
        f"{duration(rates.restart_s)} and a checkpoint {duration(rates.checkpoint_s)}. A job stops if one of its hosts "
        "fails or one of its NICs is cut off, and goes round any other fault.",
        "failures=wb.FailureRates(...) sets these, and failures=False leaves them out.",
    )


class Faults:
    """The parts of one fabric that can fail."""

    def __init__(self, fabric: Fabric, tree: HostTree, rates: FailureRates) -> None:
        self._rates = rates
        nodes, links = fabric.nodes.with_columns(DEVICE_OF_NODE), fabric.links
        cables = np.flatnonzero(~links["internal"] & (links["tier"] != SCALE_UP) & (links["capacity_gbps"] > 0))
        device = nodes["device"].rank("dense").to_numpy().astype(np.int64) - 1
        in_host, ends = nodes["host"].is_not_null().to_numpy(), fabric.link_ends[cables]
        self._cables, self._devices = cables, device[ends]

        cable, side = np.nonzero(in_host[ends])
        nic, beyond = ends[cable, side], ends[cable, 1 - side]
        numbers = {name: number for number, name in enumerate(tree.names)}
        host = nodes["device"][nic].replace_strict(numbers, default=None, return_dtype=pl.Int64)
        ways = pl.DataFrame(
            {"cable": cable, "nic": nic, "host": host, "switch": device[beyond], "is": ~in_host[beyond]}
        )
        only_cables = ways.filter(pl.len().over("nic") == 1)
        only_switches = ways.filter(pl.n_unique("switch").over("nic") == 1, "is")
        self._spare_cables = np.setdiff1d(np.arange(len(cables)), only_cables["cable"])
        self._spare_switches = np.setdiff1d(self._devices[~in_host[ends]], only_switches["switch"])
        self._host_cables = np.bincount(only_cables["host"].drop_nulls(), minlength=len(numbers))
        pairs = only_switches.select("host", "switch").drop_nulls().unique().to_numpy().T
        self._host_switches = csr_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(numbers), len(device)))

    def useful_share(self, hosts: np.ndarray) -> float:
        """Of a job's GPU time. A host that is cut off also stands idle until the repair."""
        rates, stops = self._rates, self._rates.host_per_year * len(hosts)
        if len(hosts) == 1:
            return rates.useful_share(stops)
        cables, switches = self._host_cables[hosts].sum(), self._host_switches[hosts].indices
        stops += rates.cable_per_year * cables + rates.switch_per_year * len(np.unique(switches))
        cut_off = (rates.cable_per_year * cables + rates.switch_per_year * len(switches)) / len(hosts)
        return rates.useful_share(stops) * (1 - self._share_down(cut_off))

    def links_down(self, rng: np.random.Generator) -> np.ndarray:
        """At a random moment, of those that traffic can go round."""
        switches, cables = (
            parts[rng.random(len(parts)) < self._share_down(per_year)]
            for parts, per_year in (
                (self._spare_switches, self._rates.switch_per_year),
                (self._spare_cables, self._rates.cable_per_year),
            )
        )
        return self._cables[np.union1d(cables, np.flatnonzero(np.isin(self._devices, switches).any(1)))]

    def _share_down(self, per_year: float) -> float:
        return per_year * self._rates.repair_s / (YEAR_S + per_year * self._rates.repair_s)
