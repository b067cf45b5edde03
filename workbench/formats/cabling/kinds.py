"""Tells hosts from switches, and the management network from the one that jobs use.

Evidence counts in this order: a stated role, port names that only switches have, the device's name, other port names,
the reader's hint, and last the shape of the cabling.
"""

import polars as pl

from workbench.errors import some
from workbench.formats.cabling.table import for_each_value
from workbench.notices import Notice, assumption, warning
from workbench.wording import counted

ROLES = ("host", "switch", "leaf", "spine", "core", "management")
MOST_HOST_CABLES = 16

_ROLE_HINT = "If that is wrong, pass devices={'name or pattern*': 'host'}, or 'switch', 'leaf', 'spine', 'management'."
_LEAF = r"leaf|\b(?:tor|lf|access|exit|border)\b"
_UPPER = r"spine|\b(?:core|agg|aggregation)\b"
_SWITCH = rf"{_LEAF}|{_UPPER}|switch|router|\b(?:sw|rtr|swtor|ibsw)\b|^ s $"
_HOST = (
    r"server|host|client|compute|worker|storage|login"
    r"|\b(?:srv|serv|svr|gpu|cpu|dgx|hgx|cn|ncn|nid|node|endpoint|hca|nic)\b|^ h $"
)
# Only a role is trusted with these: makers' products and the words of AVD and sonic-mgmt.
_SWITCH_ROLE = rf"{_SWITCH}|fanout|sonic|controller|internet|firewall|\b(?:rr|pe|p|wan)\b"
_HOST_ROLE = rf"{_HOST}|galaxy|poweredge|proliant|tester|ixia|snappi"
_MANAGEMENT = r"\b(?:oob\w*|mgmt\w*|mgt|management|bmc|ipmi)\b"
_OUT_OF_BAND = r"\b(?:oob\w*|pdu|console)\b"

_ONLY_SWITCH_PORT = r"(?i)^(?:swp[0-9]|[gx]e-[0-9]|et-[0-9])"
_SWITCH_PORT = r"(?i)^(?:ethernet|eth ?[0-9]+/|(?:et|gi|te|fo|hu)[0-9]|\w*gig|e[0-9]+[-/][0-9]|[0-9]+/[0-9]+/[0-9]+$)"
_HOST_PORT = (
    r"(?i)^(?:en[opsx][0-9]|mlx[0-9]|ib[ps]?[0-9]|rail|ocp|pcie|onboard|(?:vm)?nic|hca|rdma|roce|p[0-9]+p[0-9])"
)
_MANAGEMENT_PORT = r"(?i)^(?:management|mgmt|mgt|ma[0-9]|me0|fxp0|bmc|ilo|i?drac|ipmi|oob|xcc|cimc)"
_FIRST_HOST_PORT = r"(?i)^(?:eth0|eno1|em1|lom|onboard)"
_PORT_SIGNS = {
    "only_switch_port": _ONLY_SWITCH_PORT,
    "switch_port": _SWITCH_PORT,
    "host_port": _HOST_PORT,
    "management_port": _MANAGEMENT_PORT,
    "first_port": _FIRST_HOST_PORT,
    "eth0": r"(?i)^eth0$",
    "later_eth": r"(?i)^eth[1-9][0-9]*$",
}


def classify(devices: pl.DataFrame, ends: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series, list[Notice]]:
    """The devices with `is_host` and `is_leaf`, whether each end's cable is for management, and what was guessed.

    Args:
        devices: A row per device, with its `role` and `hint`.
        ends: A row for each end of each cable, with the `cable`'s number, `device`, `port`, `peer` and `management`.
    """
    signs = for_each_value(ends["port"].fill_null(""), _port_signs).struct.unnest()
    ends = ends.hstack(signs)
    ports = ends.group_by("device").agg(pl.col(*_PORT_SIGNS).any(), cables=pl.len())
    devices = _by_words(devices.join(ports, on="device", maintain_order="left"))
    data_ends = ends.filter(~(pl.col("management") | pl.col("management_port")).any().over("cable"))
    devices = _without_false_hosts(devices, data_ends)
    guessed = devices.filter(pl.col("is_host").is_null())["device"]
    devices = devices.with_columns(
        pl.col("is_host").fill_null(pl.col("device").is_in(_hosts_by_shape(devices, data_ends)))
    )
    management = _management(devices, ends)
    in_use = devices.filter(pl.col("device").is_in(ends["device"].filter(~management).implode()))
    notices = _notices(in_use, in_use.filter(pl.col("device").is_in(guessed.implode())))
    return devices.drop(*_PORT_SIGNS), management, notices


def _port_signs(port: pl.Expr) -> pl.Expr:
    return pl.struct(port.str.contains(pattern).alias(name) for name, pattern in _PORT_SIGNS.items())


def _words(text: pl.Expr) -> pl.Expr:
    """` dev sonic ` for `DevSonic`, and ` l leaf a ` for `l2leaf2a`."""
    apart = text.str.replace_all("ToR", " tor ").str.replace_all(r"([a-z])([A-Z])", "${1} ${2}")
    return (" " + apart.str.to_lowercase() + " ").str.replace_all(r"[^a-z]+", " ")


def _by_words(devices: pl.DataFrame) -> pl.DataFrame:
    """Adds `is_host`, null where only the shape can tell; `is_leaf`; and `is_stated` and `manages`."""
    name, role = pl.col("name_words"), pl.col("role_words")
    devices = devices.with_columns(
        # A domain says nothing of the device.
        name_words=_words(pl.col("device").str.replace(r"(?:\.[a-z][a-z-]*)+$", "")),
        role_words=for_each_value(devices["role"].fill_null(""), _words),
    )
    # Where every device is a "node", the word means no more than in graph theory.
    devices = devices.with_columns(
        name_words=pl.when(name.str.contains(r"\bnode\b").all()).then(name.str.replace_all("node", "")).otherwise(name)
    )
    host_name, switch_name = name.str.contains(_HOST), name.str.contains(_SWITCH)
    stated = pl.coalesce(
        pl.when(role.str.contains(_SWITCH)).then(False),
        pl.when(role.str.contains(_HOST_ROLE)).then(True),
        pl.when(role.str.contains(_SWITCH_ROLE)).then(False),
    )
    devices = devices.with_columns(
        is_stated=stated.is_not_null(),
        is_host=pl.coalesce(
            stated,
            pl.when("only_switch_port").then(False),
            pl.when(host_name != switch_name).then(host_name),
            pl.when("host_port").then(True),
            pl.when("switch_port").then(False),
            pl.col("hint") == "host",
        ),
        stated_leaf=_is_leaf(role),
    )
    named_so = name.str.contains(_OUT_OF_BAND) | (name.str.contains(_MANAGEMENT) & pl.col("is_host").eq_missing(False))
    stated_so = role.str.contains(_OUT_OF_BAND) | (role.str.contains(_MANAGEMENT) & ~role.str.contains(_HOST))
    return devices.with_columns(
        is_leaf=pl.coalesce("stated_leaf", _is_leaf(name)),
        manages=stated_so | (named_so & pl.col("stated_leaf").is_null()),
    )


def _without_false_hosts(devices: pl.DataFrame, ends: pl.DataFrame) -> pl.DataFrame:
    """Switches may be named for their network, as `gpu-t0-1` is. Then most cables seem to join two hosts."""
    hosts = devices.filter("is_host")["device"].implode()
    if ends.filter(pl.col("device").is_in(hosts), pl.col("peer").is_in(hosts)).height * 2 <= ends.height:
        return devices
    has_switch_ports = pl.col("switch_port") & ~pl.col("host_port") & ~pl.col("is_stated")
    return devices.with_columns(is_host=pl.when(has_switch_ports).then(False).otherwise("is_host"))


def _is_leaf(words: pl.Expr) -> pl.Expr:
    leaf, upper = words.str.contains(_LEAF), words.str.contains(_UPPER)
    return pl.when(leaf != upper).then(leaf)


def _hosts_by_shape(devices: pl.DataFrame, ends: pl.DataFrame) -> pl.Series:
    """Hosts have few cables, each to a switch with more. So may spines, but they do not outnumber their neighbours."""
    ends = ends.filter(pl.col("device") != pl.col("peer")).select("device", "peer")
    facts = ends.group_by("device").agg(cables=pl.len()).join(devices.select("device", "is_host"), on="device")
    ends = ends.join(facts.filter(pl.col("is_host").is_null()), on="device")
    ends = ends.join(facts.select(peer="device", peer_cables="cables", peer_is_host="is_host"), on="peer")
    is_lone = pl.col("peer").n_unique() == 1
    is_below = (pl.col("cables") < pl.col("peer_cables")) | (is_lone & pl.col("peer_is_host").eq_missing(False))
    fits = is_below & (pl.col("cables") <= MOST_HOST_CABLES) & pl.col("peer_is_host").ne_missing(True)
    ends = ends.with_columns(lone=is_lone.over("device")).filter(fits.all().over("device"))
    usual = ends.unique("device")["cables"].mode().min()
    alike = ends.filter(pl.col("cables").eq_missing(usual))
    are_many = alike["device"].n_unique() > alike["peer"].n_unique()
    return ends.filter(pl.col("lone") | (pl.col("cables").eq_missing(usual) & are_many))["device"].implode()


def _management(devices: pl.DataFrame, ends: pl.DataFrame) -> pl.Series:
    """A cable manages if a port or a device at either end does. So does a switch that mostly serves such ports."""
    own = devices.select("device", "is_host", "manages", "stated_leaf", "cables", has_later_eth="later_eth")
    ends = ends.join(own, on="device", maintain_order="left")
    switch_eth0 = pl.col("eth0") & ~pl.col("is_host") & ~pl.col("has_later_eth")
    ends = ends.with_columns(
        port_manages=pl.col("management_port") | switch_eth0,
        may_manage=pl.col("first_port") & pl.col("is_host") & (pl.col("cables") > 1),
    )

    def at_peer(column: str) -> pl.Expr:
        return pl.col(column).sum().over("cable") > pl.col(column).cast(pl.UInt32)

    ends = ends.with_columns(
        is_known=pl.any_horizontal("management", "port_manages", "manages").any().over("cable"),
        served=at_peer("port_manages"),
        perhaps_served=at_peer("may_manage"),
        to_host=at_peer("is_host"),
    )
    served, cables = pl.col("served").sum(), pl.len()
    has_uplinks = (~pl.col("to_host") & ~pl.col("is_known")).any()
    mostly = (
        (served > 0) & (served + pl.col("perhaps_served").sum() > cables / 2) & ((served >= cables / 4) | ~has_uplinks)
    )
    serves = mostly.over("device") & ~pl.col("is_host") & pl.col("stated_leaf").is_null()
    return (
        ends.with_columns(serves=serves).select(pl.col("is_known") | pl.col("serves").any().over("cable")).to_series()
    )


def _notices(devices: pl.DataFrame, guessed: pl.DataFrame) -> list[Notice]:
    notices = []
    if (~devices["is_stated"]).sum() > guessed.height:
        text = "Where no role is stated, hosts were told from switches by the names of devices and ports."
        notices.append(assumption("kinds-by-name", text, _ROLE_HINT))
    if guessed.height:
        groups = {"host": guessed.filter("is_host"), "switch": guessed.filter(~pl.col("is_host"))}
        taken = " and ".join(
            f"{counted(group.height, kind)} ({some(group['device'].sort(), 3)})"
            for kind, group in groups.items()
            if group.height
        )
        text = f"Nothing says what some devices are: by the shape of the cabling, took them for {taken}."
        notices.append(warning("guessed-kinds", text, _ROLE_HINT))
    return notices
