"""How often `diagnose` and `slow_hosts` are right, on seeded synthetic incidents with known causes."""

import numpy as np
import polars as pl

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.planted import CASES, HARMLESS, HEALTHY, SUBSETS, Trial, trials

SEEDS = range(1000, 1010)  # The method was developed, and is tested, on seeds below 100.
LOGS = range(1000, 1200)
LEAST_FIRST = 0.9


def scores(done: list[Trial]) -> list[Figure]:
    def first(what: str, own: list[Trial], target: str = "") -> Figure:
        hits = [trial.is_first for trial in own if trial.can_show]
        figure = f"{sum(hits)} of {len(hits)}"
        return f"{what}: first, where the evidence can show it", figure, target, sum(hits) >= LEAST_FIRST * len(hits)

    def never(what: str, faults: list[bool]) -> Figure:
        return what, f"{sum(faults)} of {len(faults)}", "0", not any(faults)

    planted = [trial for trial in done if trial.planted]
    figures = [
        first("All", planted, f"{LEAST_FIRST:.0%}"),
        never("The planted cause is ruled out", [trial.is_ruled_out for trial in planted]),
        never("An innocent cause is strong", [trial.has_strong_innocent for trial in done]),
        never("A healthy cluster gets a cause", [it.found.causes.height > 0 for it in done if it.case == HEALTHY]),
    ]
    listed = [trial.found.causes.height > 0 for trial in done if trial.case == HARMLESS]
    figures.append(("Harmless changes alone get a cause", f"{sum(listed)} of {len(listed)}", "", True))
    cases = dict.fromkeys(trial.case for trial in planted)
    figures += [first(case.capitalize(), [trial for trial in planted if trial.case == case]) for case in cases]
    for subset in SUBSETS:
        own = [trial for trial in planted if trial.given & set(SUBSETS[-1]) == set(subset)]
        figures.append(first(f"From {', '.join(subset)}", own))
    figures.append(first("With files of both days", [trial for trial in planted if "before" in trial.given]))
    return [*figures, first("With nothing from before", [trial for trial in planted if "before" not in trial.given])]


def scattered_log(seed: int, slow: int, hosts: int = 64) -> tuple[pl.DataFrame, set[str]]:
    """Ten runs for each host, with random partners. Runs scatter by 6%, and `slow` hosts run at 80%."""
    random = np.random.default_rng([seed, slow])
    pairs = np.concatenate([random.permutation(hosts).reshape(-1, 2) for _ in range(10)])
    speed = np.where((pairs < slow).any(axis=1), 0.8, 1.0) * random.normal(1, 0.06, len(pairs))
    runs = {"run": list(map(str, range(len(pairs)))), "host_names": [[f"h{a}", f"h{b}"] for a, b in pairs]}
    table = pl.DataFrame(runs | {"time_us": 8e4 / speed})
    return table.with_columns(collective=pl.lit("all_reduce"), ranks=16, size_bytes=2.0**33), {
        f"h{n}" for n in range(slow)
    }


def slow_host_scores(seeds: range) -> list[Figure]:
    figures = []
    for slow in (0, 1, 10):
        logs = [scattered_log(seed, slow) for seed in seeds]
        named = [(set(wb.slow_hosts(table)["suspect"]), planted) for table, planted in logs]
        found, alarms = sum(len(own & planted) for own, planted in named), sum(len(own - it) for own, it in named)
        what = f"slow_hosts, {slow} of 64 hosts at 80%"
        if slow:
            total = slow * len(seeds)
            figures.append((f"{what}: found", f"{found} of {total}", "90%", found >= LEAST_FIRST * total))
        figures.append((f"{what}: false alarms", f"{alarms} in {len(seeds)} logs", "0", not alarms))
    return figures


def measure() -> list[Figure]:
    return scores([trial for case in CASES for seed in SEEDS for trial in trials(case, seed)]) + slow_host_scores(LOGS)


if __name__ == "__main__":
    print_figures(measure())
