"""Requests to a language model: Mooncake's JSON lines, Azure's CSV files, or any table of the three columns."""

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.files import PathLike, is_path
from workbench.formats.documents import parse_json
from workbench.formats.format import REQUEST_TRACE, Content, Format
from workbench.formats.registry import find_format, identify
from workbench.formats.text_tables import numbers_or_times, plain_name, text_table
from workbench.tables import TableLike, as_polars
from workbench.workload.serving.requests import REQUESTS, checked_requests

_NAMES = {
    "arrival_s": ("arrival_s", "timestamp", "arrival_time"),
    "prompt_tokens": ("prompt_tokens", "input_length", "context_tokens", "input_tokens"),
    "output_tokens": ("output_tokens", "output_length", "generated_tokens"),
}
_PROMPT = "|".join(_NAMES["prompt_tokens"]).replace("_", "[ _-]?")
_HEADER = rf'(?:^|[,;\t|])[ "]*(?:{_PROMPT})[ "]*(?:[,;\t|]|$)'
_JSON_LINE = rf'[{{,]\s*"(?:{_PROMPT})"\s*:\s*"?\d'
_MS_PER_S = 1000


def read_requests(source: PathLike | TableLike) -> pl.DataFrame:
    """A trace of requests, for `wb.serving`.

    Args:
        source: A file of Mooncake's JSON lines, one of Azure's CSV files, or any such file or table with `arrival_s`,
            `prompt_tokens` and `output_tokens`.

    Returns:
        A row for each request, in the file's order. A `timestamp` becomes the seconds since the earliest one.

    >>> wb.read_requests({"timestamp": [500, 3500], "input_length": [6758, 90], "output_length": [500, 4]}).row(1)
    (3.0, 90, 4)
    """
    if not is_path(source):
        return _requests(as_polars(source, "The requests, unless they are a path,"), "The table of requests")
    content = Content.of(source)
    if find_format(content, REQUEST_TRACE) not in FORMATS:
        identify(content, REQUEST_TRACE)  # It says what the file is instead.
    if content.count(_JSON_LINE):
        return _requests(_json_rows(content), content.source)
    return _requests(text_table(content.text, _HEADER, content.source), content.source)


def _json_rows(content: Content) -> pl.DataFrame:
    """From an object on each line, or from one list of them."""
    if content.text.lstrip().startswith("["):
        rows = parse_json(content.text, content.source)
    else:
        lines = enumerate(content.text.split("\n"))
        rows = [_json_line(line, above, content.source) for above, line in lines if line.strip()]
    if not all(isinstance(row, dict) for row in rows):
        raise WorkbenchError(f"{content.source}: give each request as one JSON object.")
    plain = [{key: value for key, value in row.items() if not isinstance(value, list | dict)} for row in rows]
    return as_polars(plain, content.source)


def _json_line(line: str, lines_above: int, source: str) -> object:
    try:
        return parse_json(line, source)
    except WorkbenchError:  # Again in its place, so that the message has the file's line.
        return parse_json("\n" * lines_above + line, source)


def _requests(given: pl.DataFrame, source: str) -> pl.DataFrame:
    spelt = {plain_name(name).replace("_", ""): name for name in reversed(given.columns)}
    found = {}
    for ours, names in _NAMES.items():
        if not (known := [name for name in names if name.replace("_", "") in spelt]):
            raise WorkbenchError(f"{source} needs a column {' or '.join(names)}. It has {some(given.columns, 12)}.")
        found[ours] = known[0]
    cells = {ours: given[spelt[name.replace("_", "")]] for ours, name in found.items()}
    for each in (cells["prompt_tokens"], cells["output_tokens"]):
        if each.dtype == pl.String and (grouped := each.filter(each.str.contains(r"^\d{1,3}\.\d{3}$")).first()):
            raise WorkbenchError(
                f"{source}: {each.name} has {grouped!r}, which may be in thousands. Write plain digits."
            )
    table = {ours: numbers_or_times(each, source, may_be_time=ours == "arrival_s") for ours, each in cells.items()}
    arrival = table["arrival_s"]
    if arrival.dtype == pl.Datetime:
        table["arrival_s"] = _since_first(arrival.dt.epoch("ns")) / 1e9
    elif found["arrival_s"] != "arrival_s" and arrival.dtype.is_numeric() and arrival.count():
        if (found["arrival_s"], found["prompt_tokens"]) != ("timestamp", "input_length"):
            raise WorkbenchError(
                f"{source}: the numbers of {cells['arrival_s'].name} have no unit. Give seconds, as arrival_s."
            )
        table["arrival_s"] = _since_first(arrival) / _MS_PER_S
    return checked_requests(pl.DataFrame(table), source).select(*REQUESTS.dtypes)


def _since_first(times: pl.Series) -> pl.Series:
    return pl.select(pl.lit(times) - pl.lit(times).min()).to_series()


FORMATS = (
    Format("a trace of requests as JSON lines, such as Mooncake's", REQUEST_TRACE, _JSON_LINE, read_requests),
    Format("a table of requests, such as Azure's", REQUEST_TRACE, _HEADER, read_requests),
)
