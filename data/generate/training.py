"""Writes data/training/runs.csv: synthetic runs of one model, simulated with known efficiencies and 1% of noise."""

from pathlib import Path

import numpy as np
import polars as pl

import workbench as wb

FOLDER = Path(__file__).parent.parent / "training"
GPU = wb.gpu_preset("H100", matrix_efficiency=0.6)
TRANSPORT = wb.transport_preset("infiniband", scale_up_efficiency=0.7, nic_efficiency=0.5, startup_us=30)
MODEL = wb.read_model_config(FOLDER, sequence=4096)
# gpus, nic_gbps, tp, pp, zero_stage, microbatches
LAYOUTS = [
    (8, 400, 1, 1, 1, 8),
    (8, 400, 2, 1, 1, 8),
    (16, 100, 1, 1, 3, 2),
    (16, 400, 4, 1, 1, 4),
    (16, 400, 8, 1, 1, 8),
    (32, 100, 2, 2, 1, 8),
    (32, 25, 1, 1, 1, 2),
    (32, 50, 1, 1, 3, 1),
    (64, 400, 2, 4, 1, 16),
    (64, 200, 4, 2, 1, 8),
]

noise, rows = np.random.default_rng(0), []
for number, (gpus, nic_gbps, tensor, pipeline, zero, microbatches) in enumerate(LAYOUTS):
    data, hosts = gpus // tensor // pipeline, gpus // 8
    degrees = {"data": data, "tensor": tensor, "pipeline": pipeline, "microbatches": microbatches}
    step = wb.training_step(
        MODEL, gpu=GPU, **degrees, zero=zero, sequence_parallel=True, gradient_bytes=2 if zero == 3 else 4
    )
    fabric = wb.clos(hosts, hosts, 0, 1, nic_gbps, 0.5, gpus_per_host=8, nics_per_host=8, gpu="H100")
    step_s = wb.simulate(fabric, step, "spray", TRANSPORT).jct_s * noise.normal(1, 0.01)
    rows.append(
        {"run_id": f"synthetic/{number}", "gpu": "H100", "gpus": gpus, "nic_gbps": nic_gbps}
        | {"layers": 32, "hidden": 4096, "ffn_hidden": 14336, "heads": 32, "kv_heads": 8, "vocab": 128256}
        | {"seq_len": 4096, "gated_mlp": True, "tp": tensor, "pp": pipeline, "vpp": 1, "zero_stage": zero}
        | {"micro_batch": 1, "global_batch": data * microbatches, "step_s": round(step_s, 4)}
    )
pl.DataFrame(rows).write_csv(FOLDER / "runs.csv")
