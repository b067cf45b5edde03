"""`workbench run`: the job time of one config, with its slowest flows and busiest links."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.errors import WorkbenchError, choose
from workbench.units import format_bytes, format_gbps, format_seconds, parse_size

if TYPE_CHECKING:
    from workbench.simulation.result import Result

_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast")
_DEFAULT_SIZE = "1GiB"


def run(
    config: Annotated[Path, typer.Argument(help="An ONEx, infra.proto, InfraGraph or InfiniBand cabling file.")],
    collective: Annotated[
        str | None, typer.Option(help=f"Run this in place of the file's workload: {', '.join(_COLLECTIVES)}.")
    ] = None,
    size: Annotated[
        str | None, typer.Option(help=f"The collective's whole buffer; {_DEFAULT_SIZE} by default.")
    ] = None,
    ranks: Annotated[int | None, typer.Option(min=1, help="Run the collective on this many first endpoints.")] = None,
    algorithm: Annotated[str | None, typer.Option(help="The collective's algorithm, such as ring or tree.")] = None,
    routing: Annotated[
        str, typer.Option(help="ecmp, ecmp_3_tuple, spray, or configured: as in the file.")
    ] = "configured",
    transport: Annotated[str | None, typer.Option(help="A preset such as roce, infiniband or tcp.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the ECMP hash.")] = 0,
    link_gbps: Annotated[float | None, typer.Option(help="The rate of cables for which the file has none.")] = None,
    gbps_by_link: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=GBPS", help="The rate of a named infra.proto or InfraGraph link. May be repeated."),
    ] = None,
    latency_us: Annotated[float | None, typer.Option(help="The one-way delay of a cable.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many flows and links to list.")] = 5,
) -> None:
    """Simulate a config and print the job time, the slowest flows and the busiest links.

    A file with no workload runs one collective on its endpoints: a ring all-reduce, unless told otherwise.
    """
    from workbench.engine.cache import enable_compilation_cache

    enable_compilation_cache()
    from workbench.formats.fabrics import is_onex_file, read_fabric
    from workbench.simulation.experiment import Experiment
    from workbench.simulation.simulate import simulate
    from workbench.workload import collectives

    kind = choose((collective or "all_reduce").replace("-", "_"), _COLLECTIVES, "collective")
    size_bytes, chosen = parse_size(size or _DEFAULT_SIZE), any([collective, size, ranks, algorithm])
    options = {"gbps_by_link": dict(map(_named_rate, gbps_by_link))} if gbps_by_link else {}
    if is_onex_file(config) and not options:
        experiment = Experiment(
            config, routing=routing, transport=transport, seed=seed, link_gbps=link_gbps, latency_us=latency_us
        )
        if experiment.has_workload and not chosen:
            experiment.run_experiment()
            _show(experiment.result, "the file's own", experiment.warnings, top)
            return
        fabric, background = experiment.fabric, experiment.background
    else:
        fabric, background = read_fabric(config, link_gbps=link_gbps, latency_us=latency_us, **options), None

    if not fabric.endpoints:
        raise WorkbenchError(f"{config} has no endpoint, so nothing can send. Add hosts to it.")
    ranks = ranks or len(fabric.endpoints)
    workload = getattr(collectives, kind)(ranks, size_bytes, *([algorithm] if algorithm else []))
    described = workload.describe()
    if not chosen:
        described += " (the file has none; choose with --collective, --size and --ranks)"
    result = simulate(fabric, workload, routing, transport, seed, background=background)
    _show(result, described, [*fabric.warnings, *result.warnings], top)


def _named_rate(text: str) -> tuple[str, float]:
    name, _, gbps = text.rpartition("=")
    try:
        return name, float(gbps)
    except ValueError:
        raise WorkbenchError(f"Cannot read --gbps-by-link {text!r}. Write a name and a rate: nvlink=900.") from None


def _show(result: "Result", workload: str, warnings: list[str], top: int) -> None:
    from workbench.fabric.schemas import UNLIMITED_GBPS

    slowest = result.flows_once.sort("fct_s", descending=True, maintain_order=True).head(top).to_dicts()
    used = result.links.filter(result.links["bytes"] > 0, result.links["capacity_gbps"] < UNLIMITED_GBPS)
    busiest = used.sort("utilization", descending=True, maintain_order=True).head(top).to_dicts()
    flow_rows = [
        (flow["source"], flow["target"], flow["name"] or "", format_bytes(flow["bytes"]), format_seconds(flow["fct_s"]))
        for flow in slowest
    ]
    link_rows = [
        (link["link"], link["tier"], format_gbps(link["capacity_gbps"]), f"{link['utilization']:.1%}")
        for link in busiest
    ]
    lines = [
        f"Fabric:   {result.fabric.name}, {len(result.fabric.endpoints):,} endpoints",
        f"Workload: {workload}",
        f"Job time: {format_seconds(result.jct_s)}"
        + " (no link with a rate carries this traffic)" * bool(slowest and not busiest),
        *_table("Slowest flows", ("source", "target", "step", "size", "time"), flow_rows),
        *_table("Busiest links", ("link", "tier", "capacity", "utilization"), link_rows),
    ]
    typer.echo("\n".join(map(_printable, lines)))
    if warnings:
        listed = (_printable(f"- {warning}") for warning in dict.fromkeys(warnings))
        typer.echo("\n".join(["", "Warnings", *listed]), err=True)


def _table(title: str, header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> list[str]:
    cells = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in cells]
    return ["", title, *(aligned if len(cells) > 1 else ["  none"])]


def _printable(line: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)
