"""Where and in what precision the engine runs. The user's own JAX settings are left alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from workbench.errors import WorkbenchError, choose

PRECISIONS = ("float64", "float32")


@dataclass(frozen=True)
class Hardware:
    """`devices` is what batches are sharded over; a single run uses the first."""

    devices: tuple[Any, ...]
    dtype: np.dtype

    @contextmanager
    def scope(self) -> Iterator[None]:
        with jax.enable_x64(self.dtype == np.float64), jax.default_device(self.devices[0]):
            yield


def hardware(device: Any = None, precision: str = "float64") -> Hardware:
    """`device` is None for JAX's default, a platform ("cpu", "gpu", "tpu"), or one `jax.Device`."""
    dtype = np.dtype(choose(precision, PRECISIONS, "precision"))
    if isinstance(device, jax.Device):
        return Hardware((device,), dtype)
    platform = None if device is None else choose(device, ("cpu", "gpu", "cuda", "tpu"), "device")
    try:
        return Hardware(tuple(jax.local_devices(backend=platform)), dtype)
    except RuntimeError:
        extra = "tpu" if platform == "tpu" else "cuda"
        raise WorkbenchError(
            f"JAX finds no {platform} here. Install the workbench's [{extra}] extra, or use device='cpu'."
        ) from None
