"""InfiniBand widths and speeds. A link's rate is its width times a lane's data rate, in each direction."""

import polars as pl

LANE_DATA_GBPS = {
    "SDR": 2.0,
    "DDR": 4.0,
    "QDR": 8.0,
    "FDR10": 10.0,
    "FDR": 14.0625 * 64 / 66,
    "EDR": 25.0,
    "HDR": 50.0,
    "NDR": 100.0,
    "XDR": 200.0,
}
WIDTHS = (1, 2, 4, 8, 12)
SHARP_GENERATIONS = {"EDR": "Switch-IB 2", "HDR": "Quantum", "NDR": "Quantum-2", "XDR": "Quantum-3"}

# The whole part of a lane's rate, as the tools print it: signalling (53.125) or nominal (50).
_SPEED_OF_LANE = {2: "SDR", 5: "DDR", 10: "QDR", 14: "FDR", 25: "EDR", 50: "HDR", 53: "HDR"}
_SPEED_OF_LANE |= {100: "NDR", 106: "NDR", 200: "XDR", 212: "XDR"}


def speed_name(text: pl.Expr) -> pl.Expr:
    """`HDR` and so on, from text that holds that word or starts with a lane's rate; null if it is neither."""
    lane = text.str.extract(r"^([0-9]{1,3})(?:[^0-9]|$)").cast(pl.Int64)
    return pl.coalesce(
        text.str.to_uppercase().str.extract(rf"\b({'|'.join(LANE_DATA_GBPS)})\b"),
        pl.when(text.str.starts_with("10.3")).then(pl.lit("FDR10")),
        lane.replace_strict(_SPEED_OF_LANE, default=None, return_dtype=pl.String),
    )


def rate_name(width: pl.Expr, speed: pl.Expr) -> pl.Expr:
    """`4xHDR` and so on; null unless both parts are known."""
    lanes = width.cast(pl.Int64, strict=False)
    return pl.when(lanes.is_in(WIDTHS)).then(lanes.cast(pl.String) + "x" + speed_name(speed))


def rate_gbps(rate: pl.Expr) -> pl.Expr:
    """The data rate of a `rate_name`."""
    rates = {f"{width}x{speed}": width * gbps for width in WIDTHS for speed, gbps in LANE_DATA_GBPS.items()}
    return rate.replace_strict(rates, default=None, return_dtype=pl.Float64)
