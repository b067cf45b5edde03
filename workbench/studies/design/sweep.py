"""Job time over a grid of parameters and hash seeds."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, fields
from functools import partial
from itertools import product
from numbers import Real
from typing import Any

import polars as pl

from workbench.checks import plain_number, whole_number
from workbench.errors import WorkbenchError, choose, some, suggest
from workbench.fabric.core import Fabric
from workbench.files import PathLike
from workbench.limits import check_limit
from workbench.notices import Notice, raise_warnings, with_hint
from workbench.routing.modes import Routing, routing_name
from workbench.routing.routers import ROUTERS
from workbench.simulation.evaluate import Runner, evaluate
from workbench.simulation.job import Job, as_job
from workbench.simulation.numerics import numerics_of
from workbench.tables import Column, Schema, TableLike, as_polars
from workbench.transport import Transport, as_transport
from workbench.workload.background import Background
from workbench.workload.types import Workload

SWEEP = Schema(
    "wb.sweep()",
    "a point and seed; the point's own columns come first",
    Column("routing", pl.String, "the routing"),
    Column("transport", pl.String, "the transport's name"),
    Column("seed", pl.Int64, "the hash seed", required=True),
    Column("jct_s", pl.Float64, "job completion time; null if the point failed"),
    Column("error", pl.String, "why the point failed"),
    Column("warnings", pl.String, "what is doubtful in the point, a line each"),
    Column("assumptions", pl.String, "what its run assumed, a line each"),
)

SEED_SUMMARY = Schema(
    "wb.summarize_seeds()",
    "a point of a sweep; the point's own columns come first",
    Column("seeds", pl.Int64, "seeds that gave a time"),
    Column("errors", pl.Int64, "seeds that gave an error"),
    Column("mean_s", pl.Float64, "the mean job time"),
    Column("min_s", pl.Float64, "the luckiest seed's"),
    Column("median_s", pl.Float64, "the median"),
    Column("max_s", pl.Float64, "the unluckiest seed's"),
)

Scenario = Callable[..., Job | tuple[Fabric, Workload]]

_SETTINGS = ("routing", "transport", "seed")
_OUTCOMES = ("seed", "jct_s", "error", "warnings", "assumptions")


def sweep(
    scenario: Scenario,
    grid: Mapping[str, Any] | TableLike,
    routing: Routing | Sequence[Routing | None] | None = None,
    seeds: int | Iterable[int] = 1,
    executor: Any = None,
    *,
    transport: Transport | str | None = None,
    seed: int | None = None,
    background: Background | None = None,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    folder: PathLike | None = None,
    progress: bool = True,
) -> pl.DataFrame:
    """Job time for every point of a grid and every hash seed. A point that fails becomes a row with its error.

    Args:
        scenario: Called as `scenario(**point)`; returns a `wb.Job`, or `(fabric, workload)`. It also gets `routing`,
            `transport` or `seed` if it has a parameter of that name.
        grid: Values by parameter, which are crossed, or a table or list of dicts with a row per point. `routing` and
            `transport` may be among the parameters, and so may any field of `Transport`.
        routing: As in `simulate`, or a list to compare several. By default, each point's fabric's.
        seeds: How many hash seeds to run, counting from `seed` or else from the job's own, or the seeds themselves.
        executor: A `concurrent.futures` executor or a Dask client.
        folder: Where to keep finished runs. A later sweep calls the scenario again, and simulates only the points
            whose fabric, workload or settings the folder has not seen.
        transport, seed, background, device, precision, tolerance, kernel, progress: As in `simulate`.

    Returns:
        A row per point, routing and seed, with its `jct_s` or its `error`.

    >>> def scenario(ratio):
    ...     return wb.clos(8, 4, oversubscription=ratio, latency_us=0), wb.all_to_all(8, "8GB")
    >>> wb.sweep(scenario, {"ratio": [2, 4]}, routing="spray")["jct_s"].round(3).to_list()
    [0.16, 0.32]
    """
    seed_list = seed_values(seeds, 0 if seed is None else seed)
    routings: list[Any] = [
        choose(mode, ROUTERS, "routing") if isinstance(mode, str) else mode
        for mode in (routing if isinstance(routing, list | tuple) else [routing])
    ]
    points = _points(grid, len(seed_list) * len(routings))
    if not routings or (len(routings) > 1 and "routing" in points[0]):
        raise WorkbenchError("Give one or more routings, either in the grid or as routing=.")
    scenario_names, transport_names = _sort_names(scenario, list(points[0]))
    runner = Runner(numerics_of(tolerance, device, precision, kernel), executor, folder, progress)
    transport = None if transport is None else as_transport(transport)
    rows = [
        {"routing": mode, "transport": transport, **point, "seed": number}
        for point, mode, number in product(points, routings, seed_list)
    ]

    cases: dict[tuple[int, ...], list[int]] = {}
    for index, row in enumerate(rows):
        cases.setdefault(tuple(id(row[name]) for name in scenario_names), []).append(index)
    counts_on = seed is None and not isinstance(seeds, Iterable)
    maker = _JobMaker(scenario, scenario_names, transport_names, background, counts_on)
    order = [index for case in cases.values() for index in case]
    jobs = [partial(maker.job, number, rows[index]) for number, case in enumerate(cases.values()) for index in case]
    found = dict(zip(order, evaluate(jobs, runner, label="Sweep"), strict=True))
    outcomes = [found[index] for index in range(len(rows))]
    raise_warnings({each.code: each for outcome in reversed(outcomes) for each in outcome.warnings}.values())

    # A point whose scenario failed has no fabric to take its defaults from, and is listed with the others'.
    usual = next((outcome.settings for outcome in outcomes if outcome.settings), None)
    for row, outcome in zip(rows, outcomes, strict=True):
        if ran := outcome.settings or usual:
            row["seed"] = ran["seed"] if outcome.settings else row["seed"]
            row["routing"] = row["routing"] or ran["routing"]
            row["transport"] = row["transport"] or ran["transport"]
        row["routing"] = routing_name(row["routing"]) if isinstance(row["routing"], Mapping) else row["routing"]
    names = dict.fromkeys([*points[0], *_SETTINGS])
    return pl.DataFrame([_labels(name, [row[name] for row in rows]) for name in names]).with_columns(
        jct_s=pl.Series([None if outcome.failure else outcome.jct_s for outcome in outcomes], dtype=pl.Float64),
        error=pl.Series([outcome.error for outcome in outcomes], dtype=pl.String),
        warnings=pl.Series([_lines(outcome.warnings) for outcome in outcomes], dtype=pl.String),
        assumptions=pl.Series([_lines(outcome.assumptions) for outcome in outcomes], dtype=pl.String),
    )


def _lines(notices: list[Notice]) -> str | None:
    return "\n".join(map(with_hint, notices)) or None


@dataclass
class _JobMaker:
    """Makes each row's job. Neighbouring rows of one case share a call of the scenario."""

    scenario: Scenario
    scenario_names: list[str]
    transport_names: list[str]
    background: Background | None
    counts_on: bool  # Whether a row's seed counts on from the job's own.
    last: tuple[int, Job] | None = None

    def __reduce__(self) -> tuple:
        return _JobMaker, (self.scenario, self.scenario_names, self.transport_names, self.background, self.counts_on)

    def job(self, case: int, row: dict[str, Any]) -> Job:
        last = self.last  # Read once, as threads share this.
        if last is None or last[0] != case:
            self.last = last = case, self._built({name: row[name] for name in self.scenario_names})
        seed = row["seed"] + last[1].seed * self.counts_on
        job = as_job(last[1], None, row["routing"], row["transport"], seed, self.background)
        changes = {name: row[name] for name in self.transport_names}
        return job._tuned(**changes) if changes else job

    def _built(self, arguments: dict[str, Any]) -> Job:
        match self.scenario(**arguments):
            case Job() as job:
                return job
            case (Fabric() as fabric, Workload() as workload):
                return Job(fabric, workload)
            case other:
                raise WorkbenchError(f"The scenario must return a wb.Job or (fabric, workload), not {other!r:.200}.")


def summarize_seeds(table: TableLike) -> pl.DataFrame:
    """How much each point of a sweep depends on the luck of the hash.

    Args:
        table: From `wb.sweep`.

    Returns:
        A row per point, with the mean, least, median and greatest job time in seconds over its seeds.

    >>> table = pl.DataFrame({"ratio": [2, 2], "seed": [0, 1], "jct_s": [1.0, 3.0]})
    >>> wb.summarize_seeds(table).select("ratio", "mean_s", "max_s").rows()
    [(2, 2.0, 3.0)]
    """
    frame = as_polars(table, SWEEP.name)
    if not {"seed", "jct_s"} <= set(frame.columns):
        raise WorkbenchError("Expected a table from wb.sweep, with the columns seed and jct_s.")
    jct = pl.col("jct_s").cast(pl.Float64)
    figures = (jct.count(), jct.null_count(), jct.mean(), jct.min(), jct.median(), jct.max())
    named = [
        figure.cast(dtype).alias(name)
        for figure, (name, dtype) in zip(figures, SEED_SUMMARY.dtypes.items(), strict=True)
    ]
    keys = [name for name in frame.columns if name not in _OUTCOMES]
    return frame.group_by(keys, maintain_order=True).agg(named) if keys else frame.select(named)


def seed_values(seeds: int | Iterable[int], first: int) -> Sequence[int]:
    first = whole_number(first, "seed", least=0)
    given = values_of(seeds) if isinstance(seeds, Iterable) else range(first, first + whole_number(seeds, "seeds"))
    check_limit("table_rows", _count(given), "The number of seeds")
    if not len(given):
        raise WorkbenchError("seeds is empty. Give a count, or at least one seed.")
    return [whole_number(seed, "A seed", least=0) for seed in given]


def _points(grid: Any, runs_per_point: int) -> list[dict[str, Any]]:
    if isinstance(grid, Mapping):
        axes = {name: values_of(values) for name, values in grid.items()}
        check_limit("table_rows", math.prod(map(_count, axes.values())) * runs_per_point, "The sweep")
        points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    else:
        listed = isinstance(grid, list | tuple) and all(isinstance(point, Mapping) for point in grid)
        points = list(grid) if listed else as_polars(grid, "The grid").to_dicts()
        check_limit("table_rows", len(points) * runs_per_point, "The sweep")
    if not points:
        raise WorkbenchError("The grid has no points. Give every parameter at least one value.")
    if any(point.keys() != points[0].keys() for point in points):
        raise WorkbenchError(f"Every point must have the same parameters as the first: {some(points[0], 12)}.")
    return points


def values_of(values: Any) -> Any:
    """Of an argument that takes one value or several."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        return [values]
    return values if isinstance(values, range) else values.tolist() if hasattr(values, "tolist") else list(values)


def _count(values: Sized) -> float:
    return (values.stop - values.start) // values.step if isinstance(values, range) else len(values)


def _sort_names(scenario: Scenario, names: list[str]) -> tuple[list[str], list[str]]:
    """The names to pass to the scenario, and those that are fields of the transport."""
    if not callable(scenario):
        raise WorkbenchError(
            f"The scenario must be a function that returns a wb.Job or (fabric, workload), not {scenario!r}."
        )
    if taken := [name for name in names if name in (*_OUTCOMES, *SEED_SUMMARY.dtypes) or not isinstance(name, str)]:
        raise WorkbenchError(f"The grid cannot have a parameter named {some(taken)}. Rename it; seeds go in seeds=.")
    signature = inspect.signature(scenario)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    tunable = [field.name for field in fields(Transport) if field.name != "name"]
    own = [name for name in names if name not in _SETTINGS]
    rest = [name for name in own if name not in signature.parameters and not takes_any]
    if unknown := [name for name in rest if name not in tunable]:
        hint = suggest(unknown[0], [*signature.parameters, "routing", "transport", *tunable])
        raise WorkbenchError(f"The scenario has no parameter {unknown[0]!r}. {hint}")
    passed = [name for name in own if name not in rest] + [name for name in _SETTINGS if name in signature.parameters]
    try:
        signature.bind(**dict.fromkeys(passed))
    except TypeError as error:
        raise WorkbenchError(f"The grid does not fit the scenario: {error}. Add it, or give it a default.") from None
    return passed, rest


def _labels(name: str, values: list[Any]) -> pl.Series:
    """Numbers stay numbers. Anything else is shown by its name or text, numbered where unlike values share one."""
    if name not in ("routing", "transport") and all(value is None or isinstance(value, Real) for value in values):
        return pl.Series(name, [plain_number(value) for value in values], strict=False)
    alike: dict[str, dict[object, int]] = {}
    labels = {}
    for key, value in {id(value): value for value in values}.items():
        text = str(getattr(value, "name", None) or getattr(value, "__name__", None) or value)
        variants = alike.setdefault(text, {})
        by_content = isinstance(value, str | Real | list | tuple | dict | Transport)
        nth = variants.setdefault(repr(value) if by_content else key, len(variants) + 1)
        labels[key] = None if value is None else f"{text} #{nth}" if nth > 1 else text
    return pl.Series(name, [labels[id(value)] for value in values], dtype=pl.String)
