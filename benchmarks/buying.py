"""Choosing a fabric for a month of jobs, and for the training step of DeepSeek-V3."""

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import timed
from tests.support import ROOT

HOSTS = 512


def measure() -> list[Figure]:
    wb.simulate(wb.fat_tree(2), wb.all_to_all(16, "1MB"), kernel="local")  # Compiles once for an install.
    return [*_month(), *_one_step()]


def _month() -> list[Figure]:
    took_s, choice = timed(lambda: wb.choose_fabric(wb.job_stream(HOSTS), HOSTS, progress=False))
    figures = [("Choose a fabric for a month on 4,096 GPUs", _found(choice, took_s), "in 180 s", took_s < 180)]
    # What it is held against: the candidates with the most goodput and with the least cost for their work.
    candidates = choice.candidates
    rivals = [*candidates.sort("goodput")["design"][-2:], *candidates.sort("cost_per_work")["design"][:3]]
    names = list(dict.fromkeys([choice.design, *rivals]))
    totals = dict(candidates.select("design", "total_cost").rows())
    fabrics = {name: choice.build(name) for name in names}
    replayed = wb.compare_goodput(wb.job_stream(HOSTS, seed=1), fabrics, "tree", seed=1, progress=False)
    goodputs = dict(replayed.select("fabric", "goodput").rows())
    best = max(names, key=goodputs.__getitem__)
    lost = 1 - goodputs[choice.design] / goodputs[best]
    saved = 1 - totals[choice.design] / totals[best]
    return [
        *figures,
        (
            f"Its goodput against the best of {len(names)} designs, in a replay of another seed's month",
            f"{lost:.1%} less, for {saved:.1%} less in total cost",
            "at most 3% less, or paid for",
            lost <= max(0.03, saved),
        ),
    ]


def _one_step() -> list[Figure]:
    step = wb.read_training_step(ROOT / "data/training/deepseek-v3.yaml")
    took_s, choice = timed(lambda: wb.choose_fabric(step, hosts=256, progress=False))
    report_s, _ = timed(lambda: wb.report_buying(choice))
    is_met = choice.candidates.height >= 30 and took_s < 120
    return [
        ("Choose a fabric for DeepSeek-V3 on 2,048 GPUs", _found(choice, took_s), "at least 30 in 120 s", is_met),
        ("Its report", f"{report_s:.0f} s", "", True),
    ]


def _found(choice: wb.FabricChoice, took_s: float) -> str:
    simulated = choice.candidates.height
    return (
        f"{took_s:.0f} s, with {simulated} of {simulated + choice.ruled_out.height} designs simulated: {choice.design}"
    )


if __name__ == "__main__":
    print_figures(measure())
