"""`workbench run`: the job time of one config, with its slowest flows and busiest links."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from workbench.cli.options import NetworkOption
from workbench.cli.terminal import print_lines, table_lines
from workbench.errors import WorkbenchError
from workbench.units import format_bytes, format_gbps, format_seconds
from workbench.wording import counted

if TYPE_CHECKING:
    from workbench.simulation.result import Result


def run(
    config: Annotated[Path, Argument(help="An ONEx, infra.proto or InfraGraph config, or any cabling file.")],
    files: Annotated[
        list[Path] | None, Argument(help="What to run on it: a training file, or a trace's files or folder.")
    ] = None,
    placement: Annotated[str | None, Option(help="Where the ranks go: packed, spread or random.")] = None,
    collective: Annotated[
        str | None, Option(help="Run this, such as all_to_all, in place of the file's workload.")
    ] = None,
    size: Annotated[str | None, Option(help="The collective's whole buffer; 1GiB by default.")] = None,
    ranks: Annotated[
        int | None, Option(min=1, help="The collective's ranks, or those of a trace that omits them.")
    ] = None,
    algorithm: Annotated[str | None, Option(help="The collective's algorithm, such as ring or tree.")] = None,
    routing: Annotated[
        str | None, Option(help="adaptive, ecmp, ecmp_3_tuple, spray or configured; by default the network's.")
    ] = None,
    network: NetworkOption = None,
    transport: Annotated[
        str | None, Option(help="A preset such as roce, infiniband or tcp; by default the network's.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the ECMP hash.")] = 0,
    link_gbps: Annotated[float | None, Option(help="The rate of cables for which the file has none.")] = None,
    gbps_by_link: Annotated[
        list[str] | None,
        Option(metavar="NAME=GBPS", help="The rate of a named infra.proto or InfraGraph link. May be repeated."),
    ] = None,
    latency_us: Annotated[float | None, Option(help="The one-way delay of a cable.")] = None,
    top: Annotated[int, Option(min=1, help="How many flows and links to list.")] = 5,
) -> None:
    """Print a config's job time, slowest flows and busiest links.

    A file with no workload runs one collective: an all-reduce on all endpoints, unless told otherwise.
    For a training file or a trace, it prints where the time goes instead of single flows.
    """

    from workbench.notices import with_hint
    from workbench.simulation.simulate import simulate
    from workbench.studies.read_job import read_job

    choice: dict[str, object] = {
        "collective": collective,
        "size": size,
        "ranks": ranks,
        "algorithm": algorithm,
        "placement": placement,
    }
    choice["files"] = files or None
    chosen = {key: value for key, value in choice.items() if value is not None} or None
    rates = dict(map(_named_rate, gbps_by_link)) if gbps_by_link else None
    options: dict[str, Any] = {
        "link_gbps": link_gbps,
        "latency_us": latency_us,
        "gbps_by_link": rates,
        "network": network,
    }
    job = read_job(config, chosen, transport, routing=routing, seed=seed, **options)
    result = simulate(job)
    print_lines(_summary(result, job.description, top, by_flow=not choice["files"]))
    for title, notices in {"Assumptions": result.assumptions, "Warnings": result.warnings}.items():
        if notices:
            print_lines(["", title, *(f"- {with_hint(notice)}" for notice in notices)], err=True)


def _named_rate(text: str) -> tuple[str, float]:
    name, _, gbps = text.rpartition("=")
    try:
        return name, float(gbps)
    except ValueError:
        raise WorkbenchError(f"Cannot read --gbps-by-link {text!r}. Write a name and a rate: nvlink=900.") from None


def _summary(result: "Result", workload: str, top: int, *, by_flow: bool) -> list[str]:
    from workbench.reports.limits.upgrades import loaded_links
    from workbench.routing.modes import routing_name

    busiest = loaded_links(result).head(top)
    links = [
        (link, tier, format_gbps(gbps), f"{utilization:.1%}")
        for link, tier, gbps, utilization in busiest["link", "tier", "capacity_gbps", "utilization"].rows()
    ]
    caveat = (
        " (no link with a rate carries this traffic)"
        if not links and (result.step_totals["kind"] != "compute").any()
        else ""
    )
    endpoints = counted(len(result.fabric.endpoints), "endpoint")
    how = f"{routing_name(result.routing)} routing, {result.job.transport_name} transport"
    least, most = map(format_seconds, result.jct_range_s)
    luck = f" with seed {result.seed}; other seeds give {least} to {most}" if least != most else ""
    return [
        f"Fabric:   {result.fabric.name}, {endpoints}, {how}",
        f"Workload: {workload}",
        f"Job time: {format_seconds(result.jct_s)}{luck}{caveat}",
        *(_slowest_flows(result, top) if by_flow else _where_time_goes(result)),
        *table_lines("Busiest links", ("link", "tier", "capacity", "utilization"), links),
    ]


def _slowest_flows(result: "Result", top: int) -> list[str]:
    slowest = result.flows_once.sort("fct_s", descending=True, maintain_order=True).head(top)
    flows = [
        (source, target, step or "", format_bytes(size_bytes), format_seconds(fct_s))
        for source, target, step, size_bytes, fct_s in slowest["source", "target", "name", "bytes", "fct_s"].rows()
    ]
    return table_lines("Slowest flows", ("source", "target", "step", "size", "time"), flows)


def _where_time_goes(result: "Result") -> list[str]:
    from workbench.studies.limits.exposed import exposed_communication
    from workbench.studies.limits.training_timeline import training_summary
    from workbench.workload.training.step import TrainingStep

    lines = []
    if isinstance(result.workload, TrainingStep):
        job = training_summary(result).row(0, named=True)
        lines += [
            f"Speed:    {job['tokens_per_s']:,.0f} tokens a second, {job['flop_utilization']:.1%} FLOP utilisation",
            f"Memory:   {job['memory_gb']:,.1f} GB on the fullest GPU",
        ]
    exposed = exposed_communication(result)["dimension", "exposed_s", "share"].rows()
    rows = [(name, format_seconds(exposed_s), f"{share:.1%}") for name, exposed_s, share in exposed]
    return [*lines, *table_lines("Compute, and traffic that it does not hide", ("step", "time", "share"), rows)]
