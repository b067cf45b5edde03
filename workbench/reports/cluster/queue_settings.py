"""Changed queue settings, in a reader's words and worst first."""

import re
from collections.abc import Sequence

import polars as pl

from workbench.reports.page.report import Report
from workbench.scheduler.history import lineage
from workbench.units import format_bytes

_QUOTA = re.compile(r"(guaranteed|max)_(gpus|vcores|memory_bytes|other_resources|applications)")
_RESOURCES = {
    "gpus": "GPU",
    "vcores": "core",
    "memory_bytes": "memory",
    "other_resources": "other resources'",
    "applications": "application",
}
_OTHERS = {
    "submit_acl": "list of who may submit",
    "admin_acl": "list of administrators",
    "child_template": "template for child queues",
    "partition_settings": "partition settings",
}


def worst_first(changes: pl.DataFrame, slowed: Sequence[str]) -> pl.DataFrame:
    """Cuts to the quotas of the `slowed` queues and their parents, then other cuts, then the rest.

    Adds `explains`: the first of the `slowed` queues that a cut bears on, if any.
    """
    old, new = (pl.col(side).cast(pl.Float64, strict=False) for side in ("before", "after"))
    is_limit, is_guarantee = (pl.col("setting").str.starts_with(word) for word in ("max_", "guaranteed_"))
    # No limit is an infinite one, and no guarantee is one of 0.
    kept = (
        pl.when(is_limit & pl.col("before").is_null() & new.is_not_null())
        .then(0.0)
        .when(is_guarantee & pl.col("after").is_null() & old.is_not_null())
        .then(0.0)
        .when(is_limit | is_guarantee)
        .then(new / old)
    )
    place = {queue: nth for nth, name in reversed(list(enumerate(slowed))) for queue in lineage(name)}
    bears_on = pl.col("queue").replace_strict(place, default=None, return_dtype=pl.Int64)
    ranked = changes.with_columns(nth=pl.when(kept < 1).then(bears_on))
    ranked = ranked.sort("nth", kept.fill_nan(None), ~is_limit, nulls_last=True, maintain_order=True)
    names = dict(enumerate(slowed))
    explains = pl.col("nth").replace_strict(names, default=None, return_dtype=pl.String)
    return ranked.with_columns(explains=explains).drop("nth")


def change_in_words(change: dict, *, its: bool = False) -> str:
    """With `its`, the sentence has already named the queue."""
    queue, setting = change["queue"], change["setting"]
    old, new = (_value_in_words(setting, change[side]) for side in ("before", "after"))
    if setting == "queue":
        return f"{queue} was {'removed' if new is None else 'added' if old is None else f'made a {new}'}"
    what = f"its {_setting_in_words(setting)}" if its else f"the {_setting_in_words(setting)} of {queue}"
    if new is None:
        return f"{what} was removed"
    return f"{what} was set to {new}" if old is None else f"{what} went from {old} to {new}"


def add_settings_table(report: Report, changes: pl.DataFrame, title: str) -> None:
    rows = changes.select("setting", "before", "after").rows()
    words = pl.DataFrame(
        [(_setting_in_words(name), _value_in_words(name, old), _value_in_words(name, new)) for name, old, new in rows],
        dict.fromkeys(("setting_in_words", "before_in_words", "after_in_words"), pl.String),
        orient="row",
    )
    columns = {"time": "first seen (UTC)"} if "time" in changes.columns else {}
    if changes["partition"].n_unique() > 1:
        columns["partition"] = "partition"
    columns |= {"queue": "queue", "setting_in_words": "setting, cuts first"}
    columns |= {"before_in_words": "before", "after_in_words": "after"}
    report.add_table(changes.drop("explains").hstack(words.fill_null("none")), title, rows=30, columns=columns)


def _setting_in_words(setting: str) -> str:
    """`max_gpus of user ana` is `GPU limit for user ana`."""
    if match := _QUOTA.match(setting):
        kind = "limit" if match[1] == "max" else "guarantee"
        return f"{_RESOURCES[match[2]]} {kind}{setting[match.end() :].replace(' of ', ' for ', 1)}"
    return _OTHERS.get(setting, setting)


def _value_in_words(setting: str, value: str | None) -> str | None:
    return format_bytes(int(value)) if value and value.isdecimal() and "memory_bytes" in setting else value
