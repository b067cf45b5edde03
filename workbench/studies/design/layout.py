"""`wb.choose_layout`: the quickest way to spread a training job over a fabric's GPUs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.collectives.stage import rank_rows
from workbench.display import summary_html
from workbench.errors import RoutingError, WorkbenchError
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.domains import scale_up_domains
from workbench.fabric.placement import place_ranks
from workbench.fabric.ranks import rank_endpoints
from workbench.notices import Noted, Notice, assumption, merged, warning
from workbench.routing.modes import Routing
from workbench.simulation.evaluate import SEEDS, Runner
from workbench.simulation.job import Job, as_job
from workbench.studies.design.layout_bounds import Bounds
from workbench.studies.design.layout_search import REFUSED, SIMULATED, TOO_BIG, TWIN, Search
from workbench.studies.design.layout_space import Layout, Space
from workbench.studies.design.layout_traffic import LeastTimes
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.wording import counted
from workbench.workload.background import Background
from workbench.workload.collectives import members_of
from workbench.workload.compose import sequence
from workbench.workload.training.gpus import GPUS, Gpu, gpu_preset
from workbench.workload.training.shape import ModelShape
from workbench.workload.training.step import TrainingStep, training_step

# By default the simulations of a search have this many GPUs together, over all their seeds.
SIMULATED_GPUS = 2**13
LEAST_SIMULATIONS, LEAST_HASHED_SIMULATIONS, MOST_SIMULATIONS = 12, 6, 256
TIGHT_MEMORY_SHARE = 0.95
WIDE_GAP = 0.1
EVEN_SHARE = 0.9  # Of the best rate. A fabric whose worst is below that has weak spots to steer the search by.

_LAYOUT = (
    Column("tensor", pl.Int64, "the tensor degree"),
    Column("context", pl.Int64, "the context degree"),
    Column("pipeline", pl.Int64, "the pipeline's stages"),
    Column("data", pl.Int64, "the data degree"),
    Column("expert", pl.Int64, "the data and context ranks that share one set of experts"),
    Column("microbatch_sequences", pl.Int64, "the sequences in a microbatch"),
    Column("microbatches", pl.Int64, "the microbatches that each pipeline runs"),
    Column("schedule", pl.String, "1f1b, interleaved or dualpipe"),
    Column("interleave", pl.Int64, "the chunks on each stage"),
    Column("recompute", pl.String, "none, selective or full"),
    Column("sequence_parallel", pl.Boolean, "whether tensor ranks split the sequence between blocks"),
    Column("zero", pl.Int64, "what data ranks shard"),
    Column("shard_group", pl.Int64, "the data ranks that share one copy; null for all"),
    Column("order", pl.String, "the dimensions from the innermost"),
)
LAYOUTS = Schema(
    "layout_choice.candidates",
    "one layout that was simulated, the quickest first",
    *_LAYOUT,
    Column("memory_gb", pl.Float64, "what its fullest GPU needs"),
    Column("step_s", pl.Float64, "its step's time; under hashed routing, the mean over the seeds"),
    Column("min_step_s", pl.Float64, "the least over the seeds"),
    Column("max_step_s", pl.Float64, "the most over the seeds"),
    Column("bound_s", pl.Float64, "a time that it cannot beat on this fabric"),
    Column("tflops_per_gpu", pl.Float64, "the model's operations a second on each GPU, without recomputation"),
)
OTHER_LAYOUTS = Schema(
    "layout_choice.ruled_out",
    "one layout that was not simulated",
    *_LAYOUT,
    Column("memory_gb", pl.Float64, "what its fullest GPU needs at least"),
    Column("bound_s", pl.Float64, "what its step takes at least; null if it does not fit"),
    Column("reason", pl.String, "memory, slower (by its bound), same (as with zero=1), untried, or limit"),
)


@dataclass(frozen=True, eq=False, repr=False)
class LayoutChoice(Noted):
    """What `choose_layout` found.

    Attributes:
        step: The training step of the quickest layout, on its ranks.
        job: That step on the fabric, with the routing and transport of the search.
        settings: Its layout, as keywords of `wb.training_step`.
        step_s: Its time. Under hashed routing, the mean of several seeds.
        bound_s: A time that no layout of the search can beat. It equals `step_s` if the choice is proved the best.
        candidates: The layouts that were simulated, the quickest first.
        ruled_out: All others, each with the reason.
        notices: Those of the search and of the chosen step's simulation, sorted into `warnings` and `assumptions`.

    >>> choice = wb.choose_layout(wb.ModelShape(8, 2048, 8192, 1024), wb.fat_tree(1), global_batch=8, pipeline=1)
    >>> choice.step.gpus, choice.step_s == choice.bound_s
    (8, True)
    """

    step: TrainingStep
    job: Job
    settings: dict[str, Any]
    step_s: float
    bound_s: float
    candidates: pl.DataFrame
    ruled_out: pl.DataFrame
    notices: tuple[Notice, ...]

    def _facts(self) -> str:
        searched = counted(self.candidates.height + self.ruled_out.height, "layout")
        return f"{self.step.describe()}, {self.step_s:.4g} s a step; {self.candidates.height} of {searched} simulated"

    def __repr__(self) -> str:
        return f"<LayoutChoice: {self._facts()}>"

    def _repr_html_(self) -> str:
        return summary_html("Layout", self._facts(), self.candidates, self.notices)


def choose_layout(
    model: ModelShape,
    fabric: Fabric | Job,
    *,
    global_batch: int,
    gpu: Gpu | str | None = None,
    ranks: int | Iterable[str] | Iterable[int] | None = None,
    reserve_gb: float = 0.0,
    simulations: int | None = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    background: Background | None = None,
    seeds: int = SEEDS,
    executor: Any = None,
    progress: bool = True,
    **settings: Any,
) -> LayoutChoice:
    """The quickest layout of a training job that fits in memory, found by simulating on the fabric itself.

    It searches the five degrees, the microbatch, the schedule and its interleaving, recomputation, sequence
    parallelism, sharding and rank order. Bounds rule most layouts out, and the most promising others are simulated.

    Args:
        model: A `wb.ModelShape`.
        fabric: Where the job runs. Of a `wb.Job`, all but the workload is used.
        global_batch: The sequences in one step.
        gpu: A name such as `"H100"`, or a `wb.Gpu`. By default the one that the fabric was built with, or an H100.
        ranks: A count, or the endpoints or hosts to use, as from `wb.place_ranks`. By default all endpoints.
        reserve_gb: Memory to leave free on each GPU, for the buffers that the memory model does not count.
        simulations: The most layouts to simulate. By default 256 for a few hosts, and down to 12 for large jobs, or 6
            under hashed routing.
        routing, transport, seed, background: As in `wb.Job`.
        seeds: Under hashed routing, how many seeds each layout's time is the mean of.
        executor: A `concurrent.futures` executor or a Dask client, to simulate layouts side by side.
        progress: Whether to show a progress bar.
        settings: Other keywords of `wb.training_step`. One that is searched takes a value to fix it, as `tensor=8`, or
            a list to choose from. The others, such as `precision`, hold for every layout.

    Returns:
        The choice, with its `.step`, the `.candidates` that were simulated, and the layouts that were `.ruled_out`.

    >>> model = wb.ModelShape(layers=8, hidden=4096, mlp_hidden=14336, sequence=2048)
    >>> choice = wb.choose_layout(model, wb.fat_tree(2), gpu="H100", global_batch=32, tensor=[1, 8], pipeline=1)
    >>> choice.step.tokens, choice.settings["tensor"]
    (65536, 1)
    """
    if not isinstance(fabric, Job):
        check_fabric(fabric, "the second argument")
    job = as_job(fabric, sequence(), routing, transport, seed, background)
    rows = _rank_rows(job.fabric, ranks)
    gpu, notices = _gpu_of(job.fabric, rows) if gpu is None else (gpu_preset(gpu), [])
    most_gb = gpu.memory_gb - number(reserve_gb, "reserve_gb")
    if most_gb <= 0:
        raise WorkbenchError(f"reserve_gb is {reserve_gb:g}, but the {gpu.name} has only {gpu.memory_gb:g} GB.")
    seeds = whole_number(seeds, "seeds")
    if simulations is None:
        runs, fewest = (seeds, LEAST_HASHED_SIMULATIONS) if job.is_hashed else (1, LEAST_SIMULATIONS)
        simulations = min(max(SIMULATED_GPUS // (len(rows) * runs), fewest), MOST_SIMULATIONS)
    simulations = whole_number(simulations, "simulations")

    least = LeastTimes(job, rows)
    given = settings | {"gpu": gpu}
    space = Space(model, len(rows), whole_number(global_batch, "global_batch"), least.domain_gpus, given)
    slowest = LeastTimes(job, rows, slowest=True)
    is_uneven = (slowest.rates_per_rank < EVEN_SHARE * least.rates_per_rank).any()
    search = Search(space, Bounds(space, least), most_gb, Bounds(space, slowest) if is_uneven else None)
    placed = _unless_first(job.fabric, rows) if ranks is None or np.isscalar(ranks) else _names(job.fabric, rows)
    runner = Runner(executor=executor, progress=False)
    try:
        search.run(job, placed, runner, seeds, simulations, progress=progress)
    except RoutingError as error:
        raise RoutingError(
            f"{error} Every layout uses all ranks: give ranks= without those that are cut off."
        ) from None
    if not search.outcomes:
        raise search.refusals[0] if search.refusals else _nothing_fits(search, gpu, most_gb)

    order = sorted(search.outcomes, key=lambda each: (search.outcomes[each].jct_s, search.memory_gb[each]))
    best, layout = search.outcomes[order[0]], search.layouts[order[0]]._asdict()
    step = training_step(model, **space.common, **layout, ranks=placed)
    bound_s = float(search.bound_s[search.is_open].min(initial=best.jct_s))
    notices += _of_search(search, bound_s, search.memory_gb[order[0]] / gpu.memory_gb)
    return LayoutChoice(
        step=step,
        job=job.replace(workload=step),
        settings=layout,
        step_s=best.jct_s,
        bound_s=bound_s,
        candidates=_candidates(search, order, step),
        ruled_out=_ruled_out(search),
        notices=merged(notices, best.notices),
    )


def _rank_rows(fabric: Fabric, ranks: Any) -> np.ndarray:
    """Rows of `fabric.nodes`, with the GPUs of each scale-up domain together."""
    if isinstance(ranks, Iterable) and not isinstance(ranks, str):
        rows = rank_rows(fabric, rank_endpoints(fabric, members_of(list(ranks))[0]))
    else:
        count = len(fabric.endpoints) if ranks is None else whole_number(ranks, "ranks")
        rows = fabric.node_rows(place_ranks(fabric, count))
    _, first_seen, domain = np.unique(scale_up_domains(fabric)[rows], return_index=True, return_inverse=True)
    return rows[np.argsort(first_seen[domain], kind="stable")]


def _names(fabric: Fabric, rows: np.ndarray) -> list[str]:
    return fabric.nodes["node"].gather(rows).to_list()


def _unless_first(fabric: Fabric, rows: np.ndarray) -> list[str] | None:
    """A step that names no ranks takes the first endpoints, of this fabric or of another."""
    names = _names(fabric, rows)
    return None if names == list(fabric.endpoints[: len(rows)]) else names


def _gpu_of(fabric: Fabric, rows: np.ndarray) -> tuple[Gpu, list[Notice]]:
    named = fabric.nodes["gpu_model"][rows] if "gpu_model" in fabric.nodes else pl.Series(dtype=pl.String)
    if not (models := named.drop_nulls().unique().sort().to_list()):
        text = "The fabric does not say what its GPUs are, so they are taken to be H100s."
        return GPUS["H100"], [assumption("assumed-gpu", text, "Name another with gpu=.")]
    if len(models) > 1 or models[0] not in GPUS:
        raise WorkbenchError(f"Give gpu=: the ranks are on {', '.join(models)}, which is not one of wb.gpu_preset's.")
    return GPUS[models[0]], []


def _nothing_fits(search: Search, gpu: Gpu, most_gb: float) -> WorkbenchError:
    reserved = f", of which {most_gb:,.1f} may be used" if most_gb < gpu.memory_gb else ""
    return WorkbenchError(
        f"None of {counted(len(search.layouts), 'layout')} fits in memory: each needs at least "
        f"{search.memory_gb.min():,.1f} GB a GPU, and the {gpu.name} has {gpu.memory_gb:,.1f} GB{reserved}. Use more "
        "GPUs or larger ones, fix fewer settings, or list larger tensor and context degrees."
    )


def _of_search(search: Search, bound_s: float, memory_share: float) -> Iterator[Notice]:
    if untried := int(search.is_open.sum()):
        gap = 1 - bound_s / search.best_s
        text = (
            f"The search stopped after {counted(len(search.outcomes), 'simulation')}, with "
            f"{counted(untried, 'layout')} left that no bound rules out. None can save more than {gap:.1%} of the step."
        )
        yield (warning if gap > WIDE_GAP else assumption)("search-stopped", text, "Raise simulations.")
    if search.refusals:
        text = f"{counted(len(search.refusals), 'layout')} could not be simulated. The first: {search.refusals[0]}"
        yield warning("layouts-refused", text)
    if memory_share > TIGHT_MEMORY_SHARE:
        text = f"The layout fills {memory_share:.1%} of a GPU's memory, before the buffers of NCCL and the kernels."
        yield warning("tight-memory", text, "Give reserve_gb= to leave room for them.")


def _table(search: Search, numbers: Any) -> pl.DataFrame:
    rows = [search.layouts[each] for each in numbers]
    table = pl.DataFrame(rows, {name: LAYOUTS.dtypes[name] for name in Layout._fields}, orient="row")
    return table.with_columns(memory_gb=search.memory_gb[numbers], bound_s=search.bound_s[numbers])


def _candidates(search: Search, order: list[int], step: TrainingStep) -> pl.DataFrame:
    outcomes = [search.outcomes[each] for each in order]
    step_s, least_s, most_s = np.array([(each.jct_s, *each.range_s) for each in outcomes]).T
    times = {"step_s": step_s, "min_step_s": least_s, "max_step_s": most_s}
    tflops = step.model_flops / step.gpus / step_s / 1e12
    return LAYOUTS.arrange(_table(search, order).with_columns(**times, tflops_per_gpu=tflops))


def _ruled_out(search: Search) -> pl.DataFrame:
    state, others = search.state, np.flatnonzero(search.state != SIMULATED)
    reasons = {"memory": state == TOO_BIG, "limit": state == REFUSED, "same": state == TWIN, "untried": search.is_open}
    reason = np.select(list(reasons.values()), list(reasons), "slower")
    table = _table(search, others).with_columns(reason=pl.Series(reason[others], dtype=pl.String))
    table = table.with_columns(bound_s=pl.when(pl.col("reason") != "memory").then("bound_s"))
    return OTHER_LAYOUTS.arrange(table.sort("bound_s", "memory_gb", nulls_last=True, maintain_order=True))
