"""The table of requests."""

import polars as pl

from workbench.errors import ValidationError, WorkbenchError
from workbench.tables import Column, Schema, TableLike, row_faults

REQUESTS = Schema(
    "wb.read_requests()",
    "a request",
    Column("arrival_s", pl.Float64, "when it arrives, in seconds from the start", required=True),
    Column("prompt_tokens", pl.Int64, "the tokens of its prompt", required=True),
    Column("output_tokens", pl.Int64, "the tokens generated for it, the first included", required=True),
)
_MOST = 10**9


def checked_requests(requests: TableLike, source: str = "The table of requests") -> pl.DataFrame:
    try:
        table = REQUESTS.accept(requests)
    except ValidationError as error:
        raise ValidationError(source, error.faults) from None
    if table.is_empty():
        raise WorkbenchError(f"{source} has no rows. Give at least one request.")
    faults = []
    for name, least, fix in (
        ("arrival_s", 0, "Count seconds from the start of the trace."),
        ("prompt_tokens", 1, "Give at least 1."),
        ("output_tokens", 0, "Give at least 0."),
    ):
        faults += row_faults(table, ~pl.col(name).is_between(least, _MOST), name, "{} is out of range", fix)
    if faults:
        raise ValidationError(source, faults)
    return table
