"""`workbench report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from workbench.cli.options import NetworkOption
from workbench.cli.terminal import print_lines
from workbench.errors import WorkbenchError, choose
from workbench.wording import counted


def report(
    inputs: Annotated[list[Path], Argument(help="Fabrics, workloads, UFM's answers, histories, or one study file.")],
    output: Annotated[Path, Option("--output", "-o", help="An .html, .pdf or .png file.")] = Path("report.html"),
    kind: Annotated[str | None, Option("--report", help="Which report, where several fit the inputs.")] = None,
    title: Annotated[str | None, Option(help="The title of the page.")] = None,
    tables: Annotated[Path | None, Option(help="Also write every table into this folder.")] = None,
    table_format: Annotated[str, Option(help="csv or parquet.")] = "csv",
    collective: Annotated[str | None, Option(help="Run this in place of the file's workload.")] = None,
    size: Annotated[str | None, Option(help="The collective's whole buffer; 1GiB by default.")] = None,
    ranks: Annotated[int | None, Option(help="The collective's ranks, or those of a trace that omits them.")] = None,
    algorithm: Annotated[str | None, Option(help="The collective's algorithm, such as ring or tree.")] = None,
    placement: Annotated[str | None, Option(help="Where the ranks go: packed, spread or random.")] = None,
    network: NetworkOption = None,
    routing: Annotated[
        str | None, Option(help="adaptive, spray, ecmp, ecmp_3_tuple or configured; or several, with commas.")
    ] = None,
    transport: Annotated[str | None, Option(help="A preset such as roce, infiniband or tcp.")] = None,
    seed: Annotated[int | None, Option(help="The seed of the ECMP hash.")] = None,
    ratios: Annotated[str | None, Option(help="Study these oversubscription ratios, as in 1,2,4.")] = None,
    split: Annotated[str | None, Option(help="The time (UTC) that divides one scheduler history in two.")] = None,
    period: Annotated[str | None, Option(help="For a replay, the times (UTC) as START,END; all by default.")] = None,
    schedule: Annotated[
        str | None, Option(help="Place a history's jobs anew: tree, block, consecutive or random.")
    ] = None,
    slowdown: Annotated[float | None, Option(help="For a diagnosis, the measured slowdown: 1.3 for 30%.")] = None,
    job: Annotated[str | None, Option(help="For a diagnosis, the job's name or ID in the history.")] = None,
    hosts: Annotated[str | None, Option(help="A diagnosed job's host list, or a count to buy a fabric for.")] = None,
    link_gbps: Annotated[float | None, Option(help="The rate of cables for which the file has none.")] = None,
    latency_us: Annotated[float | None, Option(help="The one-way delay of a cable.")] = None,
) -> None:
    """Write the report that suits the inputs, and print its findings.

    A training file or a trace beside the fabrics is what runs on them.
    One fabric gives a run, or with --ratios an oversubscription study. Two fabrics or a topology diff give a cabling
    change. SHARP jobs give SHARP use. Scheduler histories give a comparison, and one with a fabric a replay.
    Two folders of what was saved before and after a job got slower give a diagnosis.
    A study file has more options than these.
    """
    from workbench.engine.cache import enable_compilation_cache

    enable_compilation_cache()
    from workbench.reports.choice import make_report
    from workbench.reports.page.export import PAGE_FORMATS, TABLE_FORMATS, format_of

    # A study can take minutes, so a slip in these is caught first.
    format_of(output, PAGE_FORMATS)
    choose(table_format, TABLE_FORMATS, "table format")
    if not output.expanduser().parent.is_dir():
        raise WorkbenchError(f"Cannot write {output}: its folder does not exist. Make it, or give another path.")
    workload = {"collective": collective, "size": size, "ranks": ranks, "algorithm": algorithm, "placement": placement}
    made = make_report(
        *inputs,
        report=kind,
        title=title,
        workload={key: value for key, value in workload.items() if value is not None} or None,
        routing=None if routing is None else routing.split(","),
        transport=transport,
        seed=seed,
        network=network,
        ratios=None if ratios is None else ratios.split(","),
        split=split,
        period=[each.strip() or None for each in period.split(",")] if period and "," in period else period,
        placement=schedule,
        slowdown=slowdown,
        job=job,
        hosts=hosts,
        link_gbps=link_gbps,
        latency_us=latency_us,
    )
    written = [str(made.write(output))]
    if tables:
        written.append(f"{counted(len(made.write_tables(tables, table_format)), 'table')} in {tables}")
    lines = [made.title, *(f"- {finding}" for finding in made.findings), f"Wrote {' and '.join(written)}."]
    print_lines(lines)
