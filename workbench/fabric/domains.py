"""Which GPUs reach one another without the network, and which have lost it."""

import numpy as np

from workbench.fabric.components import connected_parts
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import SCALE_UP


def scale_up_domains(fabric: Fabric) -> np.ndarray:
    """A number for each node, the same for those that links inside hosts or scale-up links join."""
    return joined_by(fabric, _is_inside(fabric))


def live_domains(fabric: Fabric) -> np.ndarray:
    """The same, by the links that are up."""
    return joined_by(fabric, _is_inside(fabric) & (fabric.links["capacity_gbps"].to_numpy() > 0))


def without_network(fabric: Fabric) -> np.ndarray:
    """For each node, whether it is an endpoint whose own NICs have cables, all of them down."""
    is_live = fabric.links["capacity_gbps"].to_numpy() > 0
    if is_live.all():
        return np.zeros(fabric.nodes.height, bool)
    is_inside = _is_inside(fabric)
    with_nics = joined_by(fabric, is_inside & (fabric.links["tier"] != SCALE_UP).to_numpy())
    cabled, live = (with_nics[fabric.link_ends[~is_inside & counts]] for counts in (True, is_live))
    return np.isin(with_nics, np.setdiff1d(cabled, live)) & (fabric.nodes["kind"] == "endpoint").to_numpy()


def _is_inside(fabric: Fabric) -> np.ndarray:
    in_host = fabric.nodes["host"].is_not_null().to_numpy()[fabric.link_ends[:, 0]]
    return (in_host & fabric.links["internal"].to_numpy()) | (fabric.links["tier"] == SCALE_UP).to_numpy()


def joined_by(fabric: Fabric, links: np.ndarray) -> np.ndarray:
    """A number for each node, the same for those that the marked links join."""
    return connected_parts(fabric.link_ends[links], fabric.nodes.height)
