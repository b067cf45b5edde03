"""Keeps finished runs in a folder, each under a fingerprint of all that decides its result."""

import dataclasses
import hashlib
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Final, Literal

import numpy as np
import polars as pl
import pydantic

from workbench.errors import WorkbenchError
from workbench.files import PathLike, read_bytes, write_text

FORMAT_VERSION: Final = 1
MODEL_REVISION = 3
"""It starts every run's name. Raise it with any change that gives the same transfers on one fabric another time."""


class KeptRun(pydantic.BaseModel, extra="forbid", allow_inf_nan=False):
    jct_s: pydantic.NonNegativeFloat
    warnings: list[str]


class _File(pydantic.BaseModel, extra="forbid"):
    format_version: Literal[1]
    runs: dict[str, KeptRun]


def read_kept(folder: PathLike) -> dict[str, KeptRun]:
    """Every run in the folder, by fingerprint. The folder is made if it is absent."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except (OSError, TypeError, ValueError) as error:
        raise WorkbenchError(f"Cannot keep runs in {folder!r}: {error}. Give the path of a folder.") from None
    kept: dict[str, KeptRun] = {}
    for path in sorted(Path(folder).glob("runs-*.json")):
        try:
            kept |= _File.model_validate_json(read_bytes(path)).runs
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            raise WorkbenchError(
                f"{path} is not a version {FORMAT_VERSION} file of finished runs "
                f"({' '.join(map(str, fault['loc'][-1:]))}: {fault['msg']}). Delete it to simulate those runs again."
            ) from None
    return kept


def keep(folder: PathLike, runs: dict[str, KeptRun]) -> None:
    """Add a file of runs. Files are never rewritten, so several sweeps may share a folder at once."""
    document = _File(format_version=FORMAT_VERSION, runs=runs)
    write_text(Path(folder) / f"runs-{fingerprint(list(runs))}.json", document.model_dump_json(indent=1))


def run_name(*parts: object) -> str:
    return f"{MODEL_REVISION}-{fingerprint(*parts)}"


def is_stale(name: str) -> bool:
    """The first revision's names have no number."""
    return not name.startswith(f"{MODEL_REVISION}-")


def fingerprint(*parts: object) -> str:
    """A hash of the parts' contents that is the same in every process."""
    digest = hashlib.sha256()
    pending = list(parts)
    while pending:
        part = pending.pop()
        digest.update(f"<{type(part).__name__}>".encode())
        if part is None or isinstance(part, str | int | float | np.generic):
            digest.update(repr(part).encode())
        elif isinstance(part, pl.DataFrame):
            pending.append(part.get_columns())
        elif isinstance(part, pl.Series):
            pending += [part.name, part.is_null().to_numpy(), *_values(part.drop_nulls())]
        elif isinstance(part, np.ndarray) and part.dtype != object:
            digest.update(f"{part.dtype}{part.shape}".encode() + part.tobytes())
        elif isinstance(part, list | tuple):
            pending += [*part, len(part)]
        elif isinstance(part, Mapping):
            pending.append(list(part.items()))
        elif dataclasses.is_dataclass(part):
            pending.append([getattr(part, field.name) for field in dataclasses.fields(part)])
        elif hasattr(part, "__dict__") and not callable(part):
            pending.append(vars(part))
        else:
            digest.update(pickle.dumps(part))
    return digest.hexdigest()[:32]


def _values(column: pl.Series) -> list:
    """Only the values themselves, since polars' own hashes and encodings may change between its versions."""
    if column.dtype == pl.String:
        return [column.str.len_bytes().to_numpy().astype(np.int64), column.str.join("").item()]
    if column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype == pl.Boolean:
        return [column.to_numpy()]
    return [repr(column.to_list())]
