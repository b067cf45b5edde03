"""Measured training runs as a CSV file with a row for each. docs/training-accuracy.md says how blanks are read."""

import re

import polars as pl

from workbench.errors import Fault, ValidationError, WorkbenchError
from workbench.files import PathLike, read_text
from workbench.formats.text_tables import likely_separator, text_table
from workbench.tables import Column, Schema, TableLike, as_polars, row_faults

RUNS = Schema(
    "wb.read_training_runs()",
    "one training job; a blank is what its source does not say",
    Column("run_id", pl.String, "a name for messages and plots"),
    Column("source_url", pl.String, "where the figures come from"),
    Column("gpu", pl.String, "the GPU's name, such as H100-80GB", required=True),
    Column("gpus", pl.Int64, "the number of GPUs", required=True),
    Column("gpus_per_host", pl.Int64, "the GPUs that scale-up links join"),
    Column("nics_per_host", pl.Int64, "a host's NICs"),
    Column("nic_gbps", pl.Float64, "the rate of one NIC"),
    Column("scale_up_gbps", pl.Float64, "one GPU's scale-up rate, each way"),
    Column("layers", pl.Int64, "the transformer layers", required=True),
    Column("hidden", pl.Int64, "the width of the residual stream", required=True),
    Column("ffn_hidden", pl.Int64, "the inner width of the MLP, or of one expert", required=True),
    Column("heads", pl.Int64, "the query heads"),
    Column("kv_heads", pl.Int64, "the key-value heads"),
    Column("vocab", pl.Int64, "the size of the vocabulary"),
    Column("seq_len", pl.Int64, "the tokens in a sequence", required=True),
    Column("experts", pl.Int64, "the routed experts in a layer"),
    Column("top_k", pl.Int64, "the experts for a token"),
    Column("gated_mlp", pl.Boolean, "true if an MLP has three matrices, false for two"),
    Column("tp", pl.Int64, "the tensor degree"),
    Column("pp", pl.Int64, "the pipeline degree"),
    Column("vpp", pl.Int64, "the chunks of the model on a GPU"),
    Column("cp", pl.Int64, "the context degree"),
    Column("ep", pl.Int64, "the expert degree, which divides dp"),
    Column("dp", pl.Int64, "the data degree: gpus / (tp * pp * cp)"),
    Column("zero_stage", pl.Int64, "the ZeRO stage, from 0 to 3"),
    Column("micro_batch", pl.Int64, "the sequences in a microbatch"),
    Column("global_batch", pl.Int64, "the sequences in a step", required=True),
    Column("recompute", pl.String, "none, selective or full"),
    Column("sequence_parallel", pl.Boolean, "true if tensor ranks split the sequence"),
    Column("precision", pl.String, "bf16, fp16 or fp8"),
    Column("step_s", pl.Float64, "the measured time of a step"),
    Column("tflops_per_gpu", pl.Float64, "the source's own figure, which no fit uses"),
    Column("note", pl.String, "anything else"),
)
_HEADER = r"\bglobal[_ ]batch\b"
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_BLANKS = ("", "na", "n/a", "nan", "null", "-")


def read_training_runs(path: PathLike) -> pl.DataFrame:
    """Measured or planned training runs from a CSV file, for `wb.calibrate_training` and its `predict`.

    Args:
        path: A file with a header, and commas, semicolons or tabs between its cells.

    Returns:
        A row for each run. Columns of your own are kept as text.

    >>> wb.read_training_runs("data/training/runs.csv").select("gpus", "tp", "pp").row(0)
    (8, 1, 1)
    """
    text = read_text(path)
    header = re.search(rf"(?im)^.*{_HEADER}.*", text)
    if header is None:
        raise WorkbenchError(f"{path} has no header with a global_batch column. Give a CSV file of training runs.")
    table = text_table(text, _HEADER, str(path), _column_name)
    return checked_runs(table if likely_separator(header[0]) == "," else _with_decimal_points(table, path), str(path))


def _column_name(heading: str) -> str:
    ours = "_".join(heading.lower().split())
    return ours if ours in RUNS.dtypes else heading.strip()


def _with_decimal_points(table: pl.DataFrame, path: PathLike) -> pl.DataFrame:
    """Spreadsheets that separate by semicolons or tabs may write decimal commas. A rate of 3,600 has none."""
    floats = [name for name in table.columns if RUNS.dtypes.get(name) == pl.Float64]
    for name in (name for name in floats if name.endswith("_gbps")):
        if grouped := table[name].filter(table[name].str.contains(r"^\s*\d+[.,]\d00\s*$")).first():
            raise WorkbenchError(f"{path}: {name} has {grouped!r}, which may be in thousands. Write plain digits.")
    return table.with_columns(pl.col(floats).str.replace(",", "."))


def checked_runs(runs: TableLike, source: str = "The table of runs") -> pl.DataFrame:
    table = as_polars(runs, source)
    faults: list[Fault] = []
    for name, dtype in table.schema.items():
        wanted = RUNS.dtypes.get(name)
        if wanted is None:
            continue
        if dtype.is_float():
            table = table.with_columns(pl.col(name).fill_nan(None))
        if dtype != pl.String:
            continue
        text = pl.col(name).str.strip_chars()
        table = table.with_columns(pl.when(~text.str.to_lowercase().is_in(_BLANKS)).then(text))
        if wanted == pl.Boolean:
            word = pl.col(name).str.to_lowercase()
            faults += row_faults(
                table, ~word.is_in(list(_TRUTH)), name, "{} is not a truth value", "Write true or false."
            )
            table = table.with_columns(word.replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean))
        elif wanted == pl.Int64:
            table = table.with_columns(pl.col(name).str.replace(r"\.0$", ""))
    try:
        table = RUNS.accept(table)
    except ValidationError as error:
        raise ValidationError(source, [*faults, *error.faults]) from None
    for name in (name for name, dtype in RUNS.dtypes.items() if dtype.is_numeric() and name != "zero_stage"):
        bad = (pl.col(name) <= 0) | ~pl.col(name).is_finite()
        faults += row_faults(table, bad, name, "{} is out of range", "Give a number above 0, or leave it blank.")
    if faults:
        raise ValidationError(source, faults)
    return table
