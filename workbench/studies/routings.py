"""Which routings a verdict is checked under."""

from workbench.fabric.core import Fabric


def routings_for(fabric: Fabric) -> list[str]:
    """The routings that a fabric of its network can have. InfiniBand does not spray."""
    return ["adaptive", "ecmp"] if fabric.network == "infiniband" else ["adaptive", "spray", "ecmp"]
