"""Limits on input size. They are well above real clusters; `set_limits` changes them."""

from dataclasses import asdict, dataclass

from workbench.checks import whole_number
from workbench.errors import LimitError, choose


@dataclass
class Limits:
    file_bytes: int = 1 << 30
    nesting: int = 100
    yaml_alias_nodes: int = 1_000_000
    nodes: int = 2_000_000
    links: int = 8_000_000
    flows: int = 20_000_000
    steps: int = 2_000_000
    loop_runs: int = 10**15
    route_entries: int = 200_000_000
    table_rows: int = 20_000_000


LIMITS = Limits()


def set_limits(**changes: int) -> dict[str, int]:
    """Change the limits on the size of inputs, for this process.

    Args:
        changes: New values for any of `file_bytes`, `nesting` (levels), `yaml_alias_nodes`, `nodes`, `links`,
            `flows`, `steps`, `loop_runs`, `route_entries` and `table_rows` (all counts).

    Returns:
        The earlier values of all limits, to pass back afterwards.

    Example:
        >>> earlier = wb.set_limits(flows=10**8)
        >>> wb.set_limits(**earlier)["flows"]
        100000000
    """
    earlier = asdict(LIMITS)
    checked = {choose(name, earlier, "limit"): whole_number(value, name) for name, value in changes.items()}
    for name, value in checked.items():
        setattr(LIMITS, name, value)
    return earlier


def check_limit(name: str, amount: float, what: str) -> None:
    """Refuse `what` if `amount` is past the named limit. Call this before the memory is taken."""
    limit = getattr(LIMITS, name)
    if amount > limit:
        shown = f"{int(amount):,}" if amount < 1e30 else "over 1e30"
        raise LimitError(
            f"{what} is too large: {shown} is past the {name} limit of {limit:,}. "
            f"If that size is intended, raise the limit with wb.set_limits({name}=...)."
        )
