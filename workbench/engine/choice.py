"""Which kernel runs, on which device and in what precision. JAX is imported only where it has a say."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.engine.problem import Problem, Quantities, Times
from workbench.errors import WorkbenchError, choose

KERNELS = ("auto", "array", "local")
PRECISIONS = ("float64", "float32")
PLATFORMS = ("cpu", "gpu", "cuda", "tpu")

# Problems up to this size share one compiled program, which is quicker than a call back to the host from inside JAX.
SMALL_TRANSFERS = 128
# The array kernel is quicker on a GPU than on the CPU from about this many transfers.
GPU_TRANSFERS = 60_000


@dataclass(frozen=True)
class Engine:
    kernel: str
    device: Any  # A platform's name, or one `jax.Device`.
    dtype: np.dtype

    @property
    def device_name(self) -> str:
        return "cpu" if self.kernel == "local" or self.devices[0].platform == "cpu" else self.devices[0].device_kind

    @property
    def takes_batches(self) -> bool:
        """An accelerator is mostly idle on one problem. A CPU gains nothing from a batch."""
        return self.kernel == "array" and not _is_cpu(self.device)

    @property
    def devices(self) -> tuple[Any, ...]:
        """What batches are sharded over; a single run uses the first."""
        return _devices(self.device)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """JAX's settings for this engine. The user's own are left alone."""
        import jax

        with jax.enable_x64(self.dtype == np.float64), jax.default_device(self.devices[0]):
            yield

    def run(
        self, problem: Problem, given: Quantities, tolerance: float, on_progress: Callable[[int], object]
    ) -> tuple[Times, int]:
        """The times, and the number of events."""
        if self.kernel == "local":
            from workbench.engine.local import driver as local

            return local.run(problem, given, tolerance, on_progress)
        from workbench.engine.array import driver as array

        with self.scope():
            return array.run(problem, given, self.dtype, tolerance, on_progress)

    def run_together(self, cases: list[tuple[Problem, Quantities]], tolerance: float) -> list[tuple[Times, int]]:
        """What `run` gives for each case, from the array kernel's batches."""
        from workbench.engine.array.together import run_together

        with self.scope():
            return run_together(cases, self.dtype, tolerance)


def checked_device(device: Any, kernel: str) -> Any:
    if device is None:
        return None
    if isinstance(device, str) or not isinstance(device, getattr(sys.modules.get("jax"), "Device", ())):
        device = choose(device, PLATFORMS, "device")
    if not _is_cpu(device):
        if kernel == "local":
            raise WorkbenchError("kernel='local' runs only on the CPU. Leave out device, or use kernel='array'.")
        _devices(device)
    return device


def choose_engine(kernel: str, device: Any, precision: str, transfers: int, *, is_traced: bool = False) -> Engine:
    """`transfers` is the size of the largest problem. `is_traced` is for a run inside `jax.jit` or `jax.vmap`."""
    if device is None and "jax" in sys.modules and kernel != "local":
        device = sys.modules["jax"].config.jax_default_device
    if kernel == "auto":
        is_small = is_traced and transfers <= SMALL_TRANSFERS
        kernel = "array" if is_small or precision != "float64" or not _is_cpu(device or "cpu") else "local"
    if device is None:
        device = _accelerator(precision) if kernel == "array" and transfers >= GPU_TRANSFERS else "cpu"
    return Engine(kernel, device, np.dtype("float64" if kernel == "local" else precision))


def _accelerator(precision: str) -> str:
    import jax

    platform = jax.default_backend()
    return "cpu" if platform == "tpu" and precision == "float64" else platform


def _is_cpu(device: Any) -> bool:
    return getattr(device, "platform", device) == "cpu"


def _devices(device: Any) -> tuple[Any, ...]:
    import jax

    if not isinstance(device, str):
        return (device,)
    try:
        return tuple(jax.local_devices(backend=device))
    except RuntimeError:
        extra = "[tpu]" if device == "tpu" else "[cuda] or [cuda13]"
        raise WorkbenchError(
            f"JAX finds no {device} here. Install the workbench's {extra} extra, or use device='cpu'."
        ) from None
