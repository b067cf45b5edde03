"""The links of hosts, which a transport treats apart from those between switches, and who crosses them."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import block_diag, coo_array, csr_array

from workbench.fabric.schemas import SCALE_UP
from workbench.routing.topology import directed_ends

if TYPE_CHECKING:
    from workbench.simulation.plan import Plan


class HostLinks:
    """Each attribute is found when first used, so the ideal transport pays for none."""

    def __init__(self, plan: "Plan") -> None:
        self._plan = plan
        self._in_host = plan.fabric.nodes["host"].is_not_null().to_numpy()

    @cached_property
    def is_scale_up(self) -> np.ndarray:
        """Per directed link: whether it lies inside a host or a scale-up domain."""
        fabric = self._plan.fabric
        inside = self._in_host[fabric.link_ends[:, 0]] & fabric.links["internal"].to_numpy()
        return (inside | (fabric.links["tier"] == SCALE_UP).to_numpy()).repeat(2)

    @cached_property
    def is_nic(self) -> np.ndarray:
        """Per directed link: whether it is a host's cable."""
        tail, head = directed_ends(self._plan.fabric)
        return (self._in_host[tail] | self._in_host[head]) & ~self.is_scale_up

    @cached_property
    def hop_is_inside(self) -> np.ndarray:
        """Per hop: whether it stays inside a host."""
        return self._plan.hop_routes.path_sums(~self.is_scale_up * 1.0) == 0

    @cached_property
    def leaves_host(self) -> np.ndarray:
        """Per transfer: whether any of its hops does."""
        return np.bincount(self._plan.hops.transfer, ~self.hop_is_inside, len(self._plan.transfers.step)) > 0

    @cached_property
    def nic_weights(self) -> coo_array:
        """(transfers, directed links)"""
        return self._weights_on(self.is_nic)

    @cached_property
    def scale_up_weights(self) -> coo_array:
        """(transfers, directed links)"""
        return self._weights_on(self.is_scale_up)

    @cached_property
    def nic_crowds(self) -> coo_array:
        """(instances, directed links): for each NIC that an instance uses, the weight of its whole phase on it."""
        instances = self._plan.instances
        used = self.nic_weights.tocsr()[instances.transfer].tocoo()
        _, crowd = np.unique(instances.phase[used.row] * used.shape[1] + used.col, return_inverse=True)
        return coo_array((np.bincount(crowd, used.data)[crowd], used.coords), shape=used.shape)

    @cached_property
    def constraint_weights(self) -> csr_array:
        """(constraints, instances) of all phases."""
        return block_diag([csr_array((0, 0)), *(problem.weights.T for problem in self._plan.problems)], format="csr")

    def _weights_on(self, wanted: np.ndarray) -> coo_array:
        routes = self._plan.routes
        spread = csr_array(routes.spread * wanted)
        spread.eliminate_zeros()
        return (routes.uses @ spread).tocoo()
