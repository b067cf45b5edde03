"""The answer of `wb.diagnose`, and its verdict in words."""

import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from workbench.display import summary_html
from workbench.fabric.core import Fabric
from workbench.notices import Noted, Notice, with_hint
from workbench.studies.blame.attribution import range_in_words
from workbench.studies.blame.job_runs import NOISE
from workbench.tables import Column, Schema
from workbench.wording import counted, longer, percent
from workbench.workload.types import Workload

CAUSES = Schema(
    "diagnosis.causes",
    "a cause of the slowdown; the weightiest first",
    Column("rank", pl.Int64, "its place, from 1"),
    Column("kind", pl.String, "slow cable, flapping cable, slow host, placement, job size, noisy neighbour and so on"),
    Column("subject", pl.String, "the cable, host, switch or job concerned"),
    Column("share", pl.Float64, "its part of the slowdown, from 0 to 1; null if it is not known"),
    Column("alone_slowdown", pl.Float64, "the simulated job time with only this cause, over the time without it"),
    Column("confidence", pl.String, "strong, likely or possible"),
    Column("evidence", pl.String, "what the files show"),
    Column("doubt", pl.String, "why it is not strong"),
    Column("action", pl.String, "what to do about it"),
    Column("links", pl.List(pl.String), "the links concerned, in diagnosis.fabric"),
    Column("devices", pl.List(pl.String), "the hosts and switches concerned"),
)
RULED_OUT = Schema(
    "diagnosis.ruled_out",
    "a fault or change that the files show, and that is not to blame",
    Column("kind", pl.String, "as for a cause"),
    Column("subject", pl.String, "the cable, host, switch or job concerned"),
    Column("reason", pl.String, "why it is not to blame"),
)
WORTH_EXPLAINING = 0.2
FROM_CAUSES = "from-causes"
"""The code of a sentence of the verdict that repeats a doubt or an action of `causes`."""


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Noted):
    """Why a job got slower.

    Attributes:
        causes, ruled_out, missing: What is to blame, what is not, and the files and facts that would tell more.
        slowdown: The measured time after over the time before; None if it is not known.
        unexplained: The share of that slowdown which no simulated cause accounts for; None if there is none to share.
        before_s, after_s: The workload's simulated time before, and with every cause that can be simulated. Under a
            hashed routing each is the mean over the seeds.
        simulated_range, seeds: The least and the greatest of `after_s / before_s` among the hash seeds, and how many
            of those ran.
        routing, transport: The names of the routing and the transport that were simulated.
        workload, description: The workload, on the job's present hosts; and a few words on it.
        job: The job as the scheduler knows it, if it does.
        hosts, earlier_hosts, is_placed: The hosts that it runs on now and ran on before, and whether anything said so.
        fabric, link_health: The latest cabling and its counters' rates beside the simulated job's, if they were given.
        sources: The side, the role and the file or object of each input.
        notices: Its `assumptions` and `warnings` together.

    >>> found = wb.diagnose("data/operations/before", "data/operations/after")
    >>> found.causes.select("kind", "subject").row(0)
    ('noisy neighbour', 'job 4703 (shuffle)')
    """

    causes: pl.DataFrame
    ruled_out: pl.DataFrame
    missing: pl.DataFrame
    slowdown: float | None
    unexplained: float | None
    before_s: float
    after_s: float
    simulated_range: tuple[float, float]
    seeds: int
    routing: str
    transport: str
    workload: Workload
    description: str
    job: str | None
    hosts: list[str]
    earlier_hosts: list[str]
    is_placed: bool
    fabric: Fabric | None
    link_health: pl.DataFrame | None
    sources: list[tuple[str, str, Any]]
    notices: tuple[Notice, ...]

    @property
    def verdict(self) -> str:
        """The finding, in a few sentences, with the argument or command for what the files cannot tell."""
        return " ".join([self.main_finding, *map(with_hint, self.remainder)])

    @property
    def main_finding(self) -> str:
        """How much slower the job is, and the first cause."""
        opening = self._opening()
        if self.slowdown is not None and self.slowdown < 1 + NOISE:
            return f"{opening}, which is no slowdown to explain."
        if self.causes.is_empty():
            finding = "nothing in these files is to blame" if self.is_placed else "these files show no fault"
            return f"{opening}, and {finding}."
        first = self.causes.row(0, named=True)
        cause = f"{_with_article(first['kind'])}: {first['subject']}"
        if not self.is_placed:
            return f"{opening}, so no cause is shown. One that is possible is {cause}."
        if first["alone_slowdown"] == math.inf:
            return f"In the model the job cannot run, because of {cause}."
        if first["kind"] == "job size":
            return f"{opening}. Run times of jobs of different size do not show a fault."
        if first["share"] is None:
            how_sure = "A possible" if first["confidence"] == "possible" else "The likeliest"
            return f"{opening}. {how_sure} cause is {cause}."
        role = "The main cause" if first["confidence"] == "strong" else "The likeliest cause"
        role = role if first["share"] >= 0.5 else "The largest cause found"
        return f"{opening}. {role}, with {percent(first['share'])} of that, is {cause}."

    def _opening(self) -> str:
        if not self.is_placed:
            measured = "Nothing" if self.slowdown is None else f"The job takes {longer(1, self.slowdown)}, but nothing"
            return f"{measured} says where {'the job' if self.slowdown is None else 'it'} runs"
        was, now = len(self.earlier_hosts), len(self.hosts)
        size = f"The job ran on {counted(was, 'host')} before and on {now:,} now" if was != now else ""
        if self.slowdown is not None:
            return f"{size + ', and' if size else 'The job'} takes {longer(1, self.slowdown)}"
        if size or math.isinf(self.after_s):
            return size or "In the model the job cannot run"
        luck = range_in_words(self.simulated_range, self.seeds)
        return f"In the model the job takes {longer(self.before_s, self.after_s)}" + f" ({luck})" * bool(luck)

    @property
    def remainder(self) -> list[Notice]:
        """Sentences on what is unexplained, unless little is, and what would settle it, with the command as `hint`."""
        file, would_show, command = self.missing.row(0)
        get, use = ("give", "Pass") if command.partition("=")[0].isidentifier() else ("get", "Use")
        ask = Notice(f"Next, {get} {file}. That would show {would_show}.", hint=f"{use}: {command}")
        shown = self.causes.filter(pl.col("confidence") != "possible")
        if self.unexplained is None and (self.slowdown is not None or shown.height):
            return []
        if self.causes.is_empty() or not self.is_placed:
            return [ask]
        if shown.is_empty():
            return [Notice(self.causes["doubt"][0], FROM_CAUSES), ask]
        assert self.unexplained is not None
        if self.unexplained < WORTH_EXPLAINING:
            return []
        part = f"the other {percent(self.unexplained)}" if shown["share"].count() else "the slowdown"
        if (untimed := shown.filter(pl.col("share").is_null())).height:
            kind, action = untimed.select("kind", "action").row(0)
            if kind == "job size":
                return [Notice(action, FROM_CAUSES)]
            test = f"To see whether it explains {part}, put it right and run the job again."
            return [Notice(f"What the {kind} costs cannot be simulated. {test}")]
        if shown.height < self.causes.height:
            kind, subject = self.causes.select("kind", "subject").row(shown.height)
            return [Notice(f"A possible cause of {part} is {_with_article(kind)}: {subject}."), ask]
        return [Notice(f"Nothing here is shown to explain {part}."), ask]

    def __repr__(self) -> str:
        return f"<Diagnosis: {self.verdict}>"

    def _repr_html_(self) -> str:
        shown = self.causes.select("rank", "kind", "subject", "share", "confidence", "evidence")
        facts = f"{self.verdict} Routing: {self.routing}. {counted(self.ruled_out.height, 'finding')} ruled out."
        return summary_html("Diagnosis", facts, shown, self.notices)


def _with_article(kind: str) -> str:
    if kind in ("placement", "software", "job size"):
        return f"the {kind}"
    return kind if kind.endswith("s") or kind == "SHARP" else f"a {kind}"
