"""Named GPUs. docs/training.md lists their figures."""

import re
from dataclasses import dataclass, fields, replace
from typing import Any

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError, choose


@dataclass(frozen=True)
class Gpu:
    """A GPU's data sheet, and the shares of it that training reaches. Start from `wb.gpu_preset`.

    Attributes:
        name: What results call it.
        bf16_tflops, fp8_tflops: Dense peaks, in 10^12 operations a second. FP16 has the BF16 peak; 0 is no FP8.
        memory_gb, memory_gbytes_per_s: Its memory's size as the driver reports it, in 10^9 bytes, and its rate.
        scale_up_gbps, gpus_per_domain: Its scale-up rate each way, and how many GPUs those links join.
        matrix_efficiency, fp8_efficiency: The share of each peak that matrix products reach.
        memory_efficiency: The share of the memory's rate that all other kernels reach.
        launch_us: The least time of one layer's forward pass, in which the CPU launches its kernels.

    >>> wb.Gpu("mine", 500, 0, memory_gb=96, memory_gbytes_per_s=2400, scale_up_gbps=2400).gpus_per_domain
    8
    """

    name: str
    bf16_tflops: float
    fp8_tflops: float
    memory_gb: float
    memory_gbytes_per_s: float
    scale_up_gbps: float
    gpus_per_domain: int = 8
    matrix_efficiency: float = 0.65
    fp8_efficiency: float = 0.55
    memory_efficiency: float = 0.7
    launch_us: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "gpus_per_domain", whole_number(self.gpus_per_domain, "A GPU's gpus_per_domain"))
        for name in (each.name for each in fields(self) if each.type is float):
            value = number(getattr(self, name), f"A GPU's {name}", positive=name not in ("fp8_tflops", "launch_us"))
            if name.endswith("_efficiency") and value > 1:
                raise WorkbenchError(f"A GPU's {name} is a fraction up to 1, not {value}. For 70%, give 0.7.")
            object.__setattr__(self, name, value)


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("A100-40GB", 312, 0, 42.9, 1555, 2400, matrix_efficiency=0.75),
        Gpu("A100-80GB", 312, 0, 85.9, 2039, 2400, matrix_efficiency=0.75),
        Gpu("H100", 989, 1979, 85.5, 3350, 3600),
        Gpu("H800", 989, 1979, 85.5, 3350, 1600),
        Gpu("H200", 989, 1979, 150.8, 4800, 3600),
        Gpu("B200", 2250, 4500, 192.3, 8000, 7200),
        Gpu("GB200", 2500, 5000, 198.7, 8000, 7200, gpus_per_domain=72),
        Gpu("B300", 2250, 4500, 288.0, 7750, 7200),
        Gpu("GB300", 2500, 5000, 298.0, 8000, 7200, gpus_per_domain=72),
        Gpu("MI300X", 1307.4, 2614.9, 206.1, 5300, 3584),
    )
}
_ALIASES = {
    "A100": "A100-80GB",
    "H100-80GB": "H100",
    "H800-80GB": "H800",
    "GB200-NVL72": "GB200",
    "GB300-NVL72": "GB300",
}


def gpu_preset(preset: Gpu | str, **changes: Any) -> Gpu:
    """A named GPU, or any `Gpu`, with some fields changed.

    Args:
        preset: `"A100-40GB"`, `"A100-80GB"` (or `"A100"`), `"H100"`, `"H800"`, `"H200"`, `"B200"`, `"GB200"`,
            `"B300"`, `"GB300"` or `"MI300X"`. NVIDIA's are the SXM parts.
        changes: New values for fields of `wb.Gpu`.

    Returns:
        The GPU, for `wb.training_step(gpu=)`.

    >>> wb.gpu_preset("h100", matrix_efficiency=0.6).bf16_tflops
    989.0
    """
    if isinstance(preset, str):
        preset = re.sub(r"[\s_-]+", "-", re.sub(r"(?i)nvidia|amd|sxm\d?", " ", preset).strip(" -_"))
    if not isinstance(preset, Gpu):
        name = choose(preset, [*GPUS, *_ALIASES], "GPU")
        preset = GPUS[_ALIASES.get(name, name)]
    known = [each.name for each in fields(Gpu)]
    return replace(preset, **{choose(name, known, "GPU field"): value for name, value in changes.items()})
