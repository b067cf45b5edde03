"""How a job's time is computed. With the defaults, none of it changes the answer."""

from dataclasses import dataclass, replace
from typing import Any

from workbench.checks import number
from workbench.compile.constrain import PULL_PER_CLASS
from workbench.compile.lower import Program
from workbench.engine.choice import KERNELS, PRECISIONS, Engine, checked_device, choose_engine
from workbench.errors import WorkbenchError, choose
from workbench.notices import Notice, assumption

MOST_TOLERANCE = 0.1


@dataclass(frozen=True)
class Numerics:
    """The arguments of `simulate` that are no part of a `Job`. `numerics_of` checks and makes them."""

    tolerance: float = 0.0
    device: Any = None
    precision: str = "float64"
    kernel: str = "auto"

    @property
    def keywords(self) -> dict[str, Any]:
        """For `simulate`, `FlowModel` or a study."""
        return dict(vars(self))

    @property
    def is_exact(self) -> bool:
        return not self.tolerance and self.precision == "float64"

    @property
    def notices(self) -> list[Notice]:
        notices = []
        if self.tolerance:
            text = (
                f"Times are approximate: tolerance={self.tolerance:g} let rates and events be slightly off. Where "
                "sequences run side by side, a tolerance can move single flows' times a lot."
            )
            notices.append(assumption("tolerance", text, "tolerance=0 is exact."))
        if self.precision != "float64":
            used = "float64, the local kernel's only precision" if self.kernel == "local" else self.precision
            notices.append(assumption("precision", f"Times were computed in {used}."))
        return notices

    def exact(self) -> "Numerics":
        """For slopes, which the steps of a tolerance would swamp."""
        return replace(self, tolerance=0.0)

    def engine(self, program: Program, *, is_traced: bool = False) -> Engine:
        if self.precision == "float32" and program.constrained.row_pull.max(initial=1) > PULL_PER_CLASS:
            raise WorkbenchError("float32 can tell only two competing priorities apart. Use precision='float64'.")
        return choose_engine(self.kernel, self.device, self.precision, program.largest_problem, is_traced=is_traced)


def numerics_of(tolerance: float, device: Any, precision: str, kernel: str) -> Numerics:
    if number(tolerance, "tolerance") > MOST_TOLERANCE:
        raise WorkbenchError(f"tolerance is a fraction from 0 to {MOST_TOLERANCE}, not {tolerance}. For 1%, give 0.01.")
    kernel = choose(kernel, KERNELS, "kernel")
    return Numerics(
        float(tolerance), checked_device(device, kernel), choose(precision, PRECISIONS, "precision"), kernel
    )
