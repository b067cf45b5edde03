"""A training job as YAML or JSON: the keywords of `wb.training_step`, with those of `wb.ModelShape` under `model`.

version: 1
model: {layers: 32, hidden: 4096, mlp_hidden: 14336, sequence: 8192}
data: 64
tensor: 8

`model` may instead name a Hugging Face config, from the file's own folder: `{config: config.json, sequence: 8192}`.
`gpu` is a name, or the arguments of `wb.gpu_preset`: `{preset: H100, matrix_efficiency: 0.65}`.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

import pydantic

from workbench.errors import WorkbenchError, choose
from workbench.files import PathLike, as_path, read_text
from workbench.formats.documents import parse_document
from workbench.formats.model_config import configured_shape
from workbench.formats.validation import FaultReport, Integer, Number, StrictModel
from workbench.workload.training.gpus import Gpu, gpu_preset
from workbench.workload.training.shape import ModelShape
from workbench.workload.training.step import TrainingStep, training_step

VERSION = 1
_FILE_TYPES = {int: Integer, float: Number, bool: bool, str: str}


def _keys_of(maker: Callable, **own: Any) -> Any:
    """An optional key for each argument that has one plain type, and the keys in `own`, as (type, default)."""
    keys: dict[str, Any] = {}
    for name, argument in inspect.signature(maker).parameters.items():
        kinds = set(get_args(argument.annotation) or [argument.annotation]) - {type(None)}
        if len(kinds) == 1 and (kind := kinds.pop()) in _FILE_TYPES:
            keys[name] = (_FILE_TYPES[kind] | None, None)
    return pydantic.create_model(maker.__name__, __base__=StrictModel, **keys | own)


_Model = _keys_of(ModelShape, config=(str | None, None))
_Gpu = _keys_of(Gpu, preset=(str, ...))
_Job = _keys_of(
    training_step,
    version=(Integer, VERSION),
    model=(_Model, ...),
    gpu=(_Gpu | None, None),
    order=(str | list[str] | None, None),
    stage_layers=(list[Integer] | None, None),
    bucket_size=(Number | str | None, None),
)


def read_training_step(path: PathLike, **changes: Any) -> TrainingStep:
    """`wb.training_step` from a YAML or JSON file.

    Args:
        path: A file with that function's keywords, and those of `wb.ModelShape` under `model`.
        changes: Keywords that replace the file's, as in `data=16`.

    Returns:
        The training step.

    >>> wb.read_training_step("data/training/dense.yaml", data=2).gpus
    64
    """
    text = read_text(path)
    report, tree = FaultReport(str(path), text), parse_document(text, str(path))
    if isinstance(tree, dict) and isinstance(tree.get("gpu"), str):
        tree = tree | {"gpu": {"preset": tree["gpu"]}}
    job = report.require(_Job, tree)
    if job.version != VERSION:
        report.add(("version",), f"version {job.version} is not known", f"This release reads version {VERSION}.")
    for place, part in (((), job), (("model",), job.model)):
        for key in (key for key in part.model_fields_set if getattr(part, key) is None):
            report.add((*place, key), "is empty", "Give it a value, or remove the line to take the default.")
    if job.model.config is None:
        for key in ("layers", "hidden", "mlp_hidden", "sequence"):
            if key not in job.model.model_fields_set:
                report.add(("model", key), "is missing", "Add it, or name a Hugging Face file as config.")
    report.raise_any()
    known = inspect.signature(training_step).parameters
    changes = {choose(name, known, "keyword of training_step"): value for name, value in changes.items()}
    stated: dict[str, Any] = job.model_dump(exclude_none=True, exclude={"version"})
    try:
        stated["model"] = _model(path, **stated["model"])
        if "gpu" in stated:
            stated["gpu"] = gpu_preset(**stated["gpu"])
        return training_step(**stated | changes)
    except WorkbenchError as error:
        raise type(error)(f"{path}: {error}") from None


def _model(path: PathLike, config: str | None = None, **shape: Any) -> ModelShape:
    if config is None:
        return ModelShape(**shape)
    return replace(configured_shape(as_path(path).parent / as_path(config), shape.get("sequence")), **shape)
