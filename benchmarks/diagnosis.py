"""How often `diagnose` ranks a planted cause first, in seeded synthetic incidents on a fabric of 1,024 GPUs."""

import tempfile
from pathlib import Path

import workbench as wb
from benchmarks.figures import Figure, print_figures
from data.generate.operations import PLANTED, training_step, write_incident

SEEDS = range(100, 110)  # The tests, on which the method was developed, use the lowest seeds.
KIND_OF = {"half-rate cable": "slow cable", "scattered placement": "placement"}


def trial(planted: str | None, seed: int) -> tuple[dict, list[wb.Diagnosis]]:
    """The truth, and the diagnoses with the job's real step and with none. A false alarm claims 30%."""
    with tempfile.TemporaryDirectory() as folder:
        truth = write_incident(Path(folder), (planted,) if planted else (), seed)
        sides, slowdown = (Path(folder, "before"), Path(folder, "after")), None if planted else 1.3
        return truth, [
            wb.diagnose(*sides, workload, job="pretrain", slowdown=slowdown, progress=False)
            for workload in (training_step, None)
        ]


def is_right(planted: str | None, truth: dict, found: wb.Diagnosis) -> bool:
    """Whether the first cause is of the planted kind and at the planted place; or, with none planted, there is none."""
    if planted is None or found.causes.is_empty():
        return planted is None and found.causes.is_empty()
    kind, subject = found.causes.select("kind", "subject").row(0)
    return kind == KIND_OF.get(planted, planted) and (kind == "placement" or truth[planted] in subject)


def measure() -> list[Figure]:
    figures = []
    for planted in (*PLANTED, None):
        trials = [trial(planted, seed) for seed in SEEDS]
        what = f"{planted.capitalize()} ranked first" if planted else "Nothing planted, 30% claimed, and nothing blamed"
        for nth, given in enumerate(("the job's step", "no workload")):
            right = sum(is_right(planted, truth, found[nth]) for truth, found in trials)
            figures.append((f"{what}, given {given}", f"{right} of {len(trials)}", "all", right == len(trials)))
        if planted:
            extra = sum(found[0].causes.height > 1 for _, found in trials)
            losses = [truth["slowdown"] - 1 for truth, _ in trials]
            figures.append((f"{planted.capitalize()}: trials that also blame another", str(extra), "", True))
            figures.append((f"{planted.capitalize()}: slowdown", f"{min(losses):.0%} to {max(losses):.0%}", "", True))
    return figures


if __name__ == "__main__":
    print_figures(measure())
