"""Node and host names from node descriptions, which are free text: padded, repeated or left at the factory's."""

import polars as pl

AGGREGATION_NODE = r"(?i)aggregation\s+node"
HCA_DESCRIPTION = r"(?i)\s(?:mlx\d+_\d+|hca-\d+|ib[ps]\w+)$|^MT\d+\s+ConnectX"
SWITCH_DESCRIPTION = r"(?i)^MF\d+;"
MOST_HCA_PORTS = 2

_FACTORY_DESCRIPTION = r"(?i)^(?:MT\d+\s|Mellanox|localhost)"


def tidy(description: pl.Expr) -> pl.Expr:
    """Without padding or runs of blanks; null if empty."""
    return description.str.normalize("NFC").str.replace_all(r"\s+", " ").str.strip_chars().replace("", None)


def short_name(description: pl.Expr) -> pl.Expr:
    """`leaf1` from `MF0;leaf1:MQM8700/U1`. A director's chips keep their slot: `core/L01/U1`."""
    fixed = description.str.replace(r"(?i)^MF\d+;(.+):[^:/]*/U1$", "${1}")
    return fixed.str.replace(r"(?i)^MF\d+;(.+):[^:/]*(/.+)$", "${1}${2}")


def with_names(nodes: pl.DataFrame) -> pl.DataFrame:
    """Adds a unique `node`, the `host` of each HCA, and whether it is `unnamed`, from `key`, `kind`, `description`."""
    hca, description, node = pl.col("kind") == "hca", pl.col("description"), pl.col("node")
    unnamed = description.is_null() | (hca & description.str.contains(_FACTORY_DESCRIPTION))
    nodes = nodes.with_columns(
        unnamed=unnamed,
        node=pl.when(unnamed).then("key").otherwise(short_name(description)),
        host=pl.when(hca).then(pl.when(unnamed).then("key").otherwise(description.str.extract(r"^(\S+)"))),
    )
    clashes = node.is_duplicated() | (~hca & node.is_in(nodes["host"].drop_nulls().implode()))
    return nodes.with_columns(node=pl.when(clashes).then(pl.format("{} ({})", "node", "key")).otherwise(node))
