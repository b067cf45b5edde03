"""A training job as YAML or JSON: the keywords of `wb.training_step`, with those of `wb.ModelShape` under `model`.

version: 1
model: {layers: 32, hidden: 4096, mlp_hidden: 14336, sequence: 8192}
data: 64
tensor: 8
"""

import inspect
from typing import Any

from workbench.errors import WorkbenchError, choose
from workbench.files import PathLike, read_text
from workbench.formats.documents import parse_document
from workbench.formats.validation import FaultReport, Integer, Number, StrictModel
from workbench.workload.training import ModelShape, training_step
from workbench.workload.types import Workload

VERSION = 1


class _Model(StrictModel):
    layers: Integer
    hidden: Integer
    mlp_hidden: Integer
    sequence: Integer
    vocabulary: Integer | None = None
    experts: Integer | None = None
    experts_per_token: Integer | None = None
    key_value_share: Number | None = None


class _Job(StrictModel):
    version: Integer = VERSION
    model: _Model
    data: Integer | None = None
    tensor: Integer | None = None
    pipeline: Integer | None = None
    expert: Integer | None = None
    microbatches: Integer | None = None
    microbatch_sequences: Integer | None = None
    gpu_tflops: Number | None = None
    activation_bytes: Number | None = None
    gradient_bytes: Number | None = None
    overlap: bool | None = None


def read_training_step(path: PathLike, **changes: Any) -> Workload:
    """`wb.training_step` from a YAML or JSON file. `changes` replace the file's keywords, as in `data=16`."""
    text = read_text(path)
    report = FaultReport(str(path), text)
    job = report.validate(_Job, parse_document(text, str(path)))
    if job is None:
        raise report.error()
    if job.version != VERSION:
        report.add(("version",), f"version {job.version} is not known", f"This release reads version {VERSION}.")
    for place, part in (((), job), (("model",), job.model)):
        for key in (key for key in part.model_fields_set if getattr(part, key) is None):
            report.add((*place, key), "is empty", "Give it a value, or remove the line to take the default.")
    report.raise_any()
    known = inspect.signature(training_step).parameters
    changes = {choose(name, known, "keyword of training_step"): value for name, value in changes.items()}
    try:
        model = ModelShape(**job.model.model_dump(exclude_none=True))
        stated: dict[str, Any] = job.model_dump(exclude_none=True, exclude={"version"}) | {"model": model}
        return training_step(**stated | changes)
    except WorkbenchError as error:
        raise type(error)(f"{path}: {error}") from None
