"""Choosing a fabric for the training step of DeepSeek-V3."""

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import timed
from tests.support import ROOT


def measure() -> list[Figure]:
    wb.simulate(wb.fat_tree(2), wb.all_to_all(16, "1MB"), "adaptive", kernel="local")  # Compiles once for an install.
    step = wb.read_training_step(ROOT / "data/training/deepseek-v3.yaml")
    took_s, choice = timed(lambda: wb.choose_fabric(step, hosts=256, progress=False))
    simulated, priced = choice.candidates.height, choice.candidates.height + choice.ruled_out.height
    report_s, _ = timed(lambda: wb.report_buying(choice))
    return [
        (
            "Choose a fabric for DeepSeek-V3 on 2,048 GPUs",
            f"{took_s:.0f} s, with {simulated} of {priced} designs simulated",
            "at least 30 in 120 s",
            simulated >= 30 and took_s < 120,
        ),
        ("Its report", f"{report_s:.0f} s", "", True),
    ]


if __name__ == "__main__":
    print_figures(measure())
