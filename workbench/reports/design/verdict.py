"""What the buying and oversubscription reports both say: the decision, what would change it, and the two pictures."""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from workbench.display import format_cell, progress_bar
from workbench.plots.cluster import plot_goodput, plot_placement
from workbench.reports.page.report import Report
from workbench.studies.cluster.occupancy import time_of
from workbench.studies.cluster.senders import MODEL_MIX
from workbench.studies.design.changes import (
    PRICE_SPAN,
    Rerun,
    mix_reruns,
    order_reruns,
    placement_reruns,
    price_changes,
)
from workbench.studies.design.trials import Option, Trials
from workbench.wording import BARELY_NOTICEABLE, counted, differs, duration, listed, longer, money, percent, spoken

_RULES = {
    "tree": "Slurm's tree plugin",
    "block": "Slurm's block plugin",
    "consecutive": "no topology plugin",
    "random": "random hosts",
}
_CAUSES = {"placement": "the fabric even when alone", "neighbours": "neighbours", "failures": "failures"}


class Verdict:
    """Every figure comes from a row of `table`, which the page shows too.

    `words` names a design so that it can follow "buy", and `usual` is what would be bought without a study.
    """

    def __init__(self, report: Report, trials: Trials, usual: Option, words: Callable[[Any], str]) -> None:
        self.report = report
        self.trials = trials
        self.usual = usual
        self.words = words
        self.table = trials.table()
        self.chosen = trials.leader
        self.currency = trials.ownership.catalog.currency

    def row(self, design: Option) -> dict[str, Any]:
        return self.table.filter(design=design.name).row(0, named=True)

    def money(self, amount: float) -> str:
        return money(amount, self.currency)

    @property
    def columns(self) -> dict[str, str]:
        """The headings of the figures that every table of designs shows."""
        shown = {
            "cost": f"price ({self.currency})",
            "goodput": "goodput",
            "cost_per_work": f"a useful GPU-hour ({self.currency})",
            "jct_s": "job time",
        }
        shown |= {"moments": "moments run"} if self.trials.is_sampled else {}
        return shown | ({} if self.trials.goal.max_slowdown is None else {"slowdown": "against the fastest"})

    def trade(self, design: Option, other: Option, would: bool = False) -> str:
        """What the first saves and costs against the second: `saves USD 5,000, and costs 1.2% of goodput`."""
        saved = other.cost - design.cost
        lost = 1 - self.row(design)["goodput"] / self.row(other)["goodput"]
        verbs = ("would save", "would cost", "would gain") if would else ("saves", "costs", "gains")
        price = f"{verbs[0]} {self.money(saved)}" if saved >= 0 else f"{verbs[1]} {self.money(-saved)} more"
        if abs(lost) < BARELY_NOTICEABLE:
            return f"{price}, and {verbs[1]} no goodput"
        return f"{price}, and {verbs[1] if lost > 0 else verbs[2]} {abs(lost):.1%} of goodput"

    def add_decision(self, advice: str) -> None:
        """`advice` opens the first sentence, as in `Build 4:1`."""
        report, chosen, own = self.report, self.chosen, self.row(self.chosen)
        if chosen is not self.usual:
            why = f"against {self.words(self.usual)} it {self.trade(chosen, self.usual)}"
        elif runner_up := self.trials.best_cheaper:
            why = f"the best cheaper design, {self.words(runner_up)}, {self.trade(runner_up, chosen, would=True)}"
        else:
            why = "none of the designs considered is cheaper"
        report.add_finding(f"{advice}, for {self.money(chosen.cost)}: {why}.", lead=True)

        ownership = self.trials.ownership
        price_note = f"{self.money(chosen.cost / ownership.gpus)} a GPU, at {ownership.catalog.name}"
        report.add_headline(f"Price ({self.currency})", money(chosen.cost, "").strip(), price_note)
        if (saved := self.usual.cost - chosen.cost) > 0:
            share = f"{percent(saved / self.usual.cost)} of the full fabric's price"
            report.add_headline(f"Saved ({self.currency})", money(saved, "").strip(), share)
        low, high = own["goodput_low"], own["goodput_high"]
        notes = [f"{low:.1%} to {high:.1%}"] * differs(low, high, fine=True)
        notes += [f"{self.row(self.usual)['goodput']:.1%} on the full fabric"] * (chosen is not self.usual)
        report.add_headline("Goodput", f"{own['goodput']:.1%}", "; ".join(notes))
        total = f"{self.money(own['total_cost'])} in {ownership.catalog.years:g} years, with hosts and power"
        report.add_headline(f"A useful GPU-hour ({self.currency})", format_cell(own["cost_per_work"]), total)
        if own["jct_s"] is not None:
            against = f"{longer(1, own['slowdown'])} against the fastest" if differs(1, own["slowdown"]) else ""
            report.add_headline("Job time", duration(own["jct_s"]), against)
        report.add_term(
            "Goodput",
            "The speed of the jobs, weighted by their GPUs, over their speed alone and packed with no limit between "
            "switches, on the fastest network considered. Placement, neighbours and failures take from it; idle GPUs "
            "and waits in the queue do not.",
        )

    def add_changes(self, ladder: Sequence[Option]) -> None:
        """The findings on what would change the choice, and their section. `ladder` has a design for each taper."""
        with progress_bar(None, "Other placements and mixes", "run") as bar:
            mixes = mix_reruns(self.trials, ladder, bar)
            placements = placement_reruns(self.trials, ladder, bar)
            orders = order_reruns(self.trials, ladder, bar)
        self._find_price()
        self._find_assumed_traffic()
        if mixes:
            self._find_reruns(mixes, str, "If all jobs were {}", "job mix")
        else:
            self.report.add_finding("The choice is for these jobs only. Other jobs can need another fabric.")
        if placements:
            self._find_reruns(placements, _RULES.__getitem__, "With {}", "placement rule")
        else:
            self.report.add_finding("The job runs where it is given, so no placement rule changes the choice.")
        for run in orders:
            self._find_order(run)
        self._find_losses()
        self._add_pictures(ladder, placements)
        reruns = {f"all jobs are {run.case}": run for run in mixes}
        reruns |= {f"jobs are placed with {_RULES[run.case]}": run for run in placements}
        reruns |= {run.case: run for run in orders}
        if reruns:
            rows = [{"case": case, "goodput": run.goodput, "best": run.best.name} for case, run in reruns.items()]
            columns = {"case": "if", "goodput": "goodput of the choice", "best": "the best design then"}
            self.report.add_table(pl.DataFrame(rows), "Other jobs and placements", columns=columns)

    def add_settings(self) -> None:
        trials, catalog = self.trials, self.trials.ownership.catalog
        is_sampled = trials.is_sampled
        self.report.add_settings(
            catalog=catalog.name,
            gpu_price=format_cell(catalog.gpu_price),
            kwh_price=f"{catalog.kwh_price:g}",
            years=f"{catalog.years:g}",
            max_slowdown=trials.goal.max_slowdown and f"{trials.goal.max_slowdown:g}",
            placement=trials.setup["placement"] if is_sampled else None,
            moments=trials.most_moments if is_sampled else None,
            failures="counted" if trials.setup["failures"] else "left out",
            seed=trials.setup["seed"],
            seeds=None if is_sampled else len(trials.setup["seeds"]),
        )

    def _find_price(self) -> None:
        if (max_slowdown := self.trials.goal.max_slowdown) is not None:
            self.report.add_finding(
                f"It is the cheapest on which the jobs are within the {percent(max_slowdown - 1)} allowed, so the "
                "price of a GPU does not change the choice."
            )
            return
        below, above = price_changes(self.trials)
        price = self.money(self.trials.ownership.catalog.gpu_price)
        sentences = [
            f"{side} {self.money(float(f'{change.gpu_price:.3g}'))}, {self.words(change.design)} costs less for its "
            "work."
            for side, change in (("Above", above), ("Below", below))
            if change
        ]
        if not above or not below:
            which = "higher or lower" if not (above or below) else "higher" if below else "lower"
            sentences.append(f"No other simulated design wins at a price up to {PRICE_SPAN} times {which}.")
        self.report.add_finding(
            f"That is for a GPU price of {price}, with its share of the host. {' '.join(sentences)}"
        )

    def _find_assumed_traffic(self) -> None:
        """A taper looks cheap or dear by this guess, so it stands among the findings and not only in the notes."""
        for notice in self.trials.notices:
            if notice.code == MODEL_MIX:
                self.report.add_finding(
                    f"The choice rests on assumed traffic. {notice} A taper costs little while expert groups stay "
                    "under one leaf. It can cost many times more if they are wider, so check that before you order."
                )

    def _find_reruns(self, reruns: list[Rerun], name: Callable[[str], str], opening: str, noun: str) -> None:
        changed = [run for run in reruns if run.best is not self.chosen]
        sentences = [f"{opening.format(name(run.case))}, {self._instead(run)}." for run in changed]
        if held := [name(run.case) for run in reruns if run.best is self.chosen]:
            sentences.append(f"{opening.format(listed(held).replace(' and ', ' or '))}, the choice is the same.")
        verdict = f"The {noun} can change the choice." if changed else f"No {noun} that was tried changes the choice."
        self.report.add_finding(" ".join([verdict, *sentences]))

    def _find_order(self, run: Rerun) -> None:
        if run.best is self.chosen:
            self.report.add_finding(f"If {run.case}, the choice is the same, and its goodput is {run.goodput:.1%}.")
            return
        self.report.add_finding(
            f"The choice needs ranks that follow the cabling. If {run.case}, {self._instead(run)}. Slurm orders ranks "
            "by node name, so number the hosts leaf by leaf. With any other launcher, check the order before you buy."
        )

    def _instead(self, run: Rerun) -> str:
        advice, goodput = f"choose {self.words(run.best)} instead", run.table.filter(design=run.best.name)["goodput"][0]
        if (saved := self.chosen.cost - run.best.cost) > 0:
            return f"{advice}, which saves {self.money(saved)} and has a goodput of {goodput:.1%}"
        return f"{advice}, which lifts goodput from {run.goodput:.1%} to {goodput:.1%}"

    def _find_losses(self) -> None:
        found = self.trials.found[self.chosen]
        losses = [
            f"{loss:.1%} to {_CAUSES[cause]}" for cause, loss in found.losses.items() if loss >= BARELY_NOTICEABLE
        ]
        sentences = [f"On this design the jobs lose {listed(losses)}."] * bool(losses)
        name, slowdown = found.kinds.sort("slowdown", nulls_last=False).select("workload", "slowdown").row(-1)
        if found.kinds.height > 1 and differs(1, slowdown):
            sentences.append(f"Worst off is {spoken(name)}: it takes {longer(1, slowdown)} than at its best.")
        if sentences:
            self.report.add_finding(" ".join(sentences).replace("as long than", "as long as"))

    def _add_pictures(self, ladder: Sequence[Option], placements: list[Rerun]) -> None:
        trials, names = self.trials, [design.name for design in ladder]
        own_rule = trials.setup["placement"] if trials.is_sampled else "as given"
        tables = {own_rule: self.table} | {run.case: run.table for run in placements}
        curves = pl.concat(table.with_columns(placement=pl.lit(rule)) for rule, table in tables.items())
        curves = curves.filter(pl.col("design").is_in(names)).select(
            "design", "oversubscription", "placement", "^goodput.*$"
        )
        caption = "Each point is a design that differs from the choice only in its taper."
        if trials.is_sampled:
            caption += (
                f" Those that could be the best ran at {counted(trials.most_moments, 'moment')}, and the others at "
                "fewer: a point with no bar is rough. "
                "The block plugin also makes jobs wait, which goodput does not show."
            )
        self.report.add_section("Goodput").add_figure(plot_goodput(curves), caption)
        fabric = trials.fabrics[self.chosen]
        if (history := trials.study.history(fabric)) is not None:
            found, rule = trials.found[self.chosen], _RULES.get(own_rule, "the recorded hosts")
            speeds = found.rows.group_by("moment").agg(speed=pl.col("together").dot("share") / pl.sum("share"))
            worst = found.visits[speeds.sort("speed", "moment")["moment"][0]]
            caption = f"The recommended design with {rule}, at the sampled moment when its jobs are slowest."
            self.report.add_figure(plot_placement(history, fabric, time_of(worst.time_ns)), caption)
