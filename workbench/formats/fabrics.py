"""Reads a fabric from any supported file, known by its content, and writes one in a chosen format."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, choose, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.files import PathLike, read_text, write_text
from workbench.formats.documents import format_yaml, parse_document
from workbench.formats.infiniband.detect import is_infiniband, parse_infiniband
from workbench.formats.infiniband.topoconfig import write_topoconfig
from workbench.formats.infra.reader import is_infra, parse_infra
from workbench.formats.infra.writer import infra_document
from workbench.formats.onex.fabric import is_onex, parse_onex_fabric
from workbench.formats.onex.writer import onex_document

_FORMATS = "ONEx, infra.proto or InfraGraph (as JSON or YAML), or an InfiniBand cabling file"


def read_fabric(path: PathLike, **options: Any) -> Fabric:
    """A fabric from an ONEx, infra.proto, InfraGraph or InfiniBand file, gzipped or not.

    The format is known by the content, not by the file's name. `options` supply what a format leaves unsaid, such
    as `link_gbps`; each format's page lists its own.
    """
    parse, arguments = _parser_for(path)
    parameters = list(inspect.signature(parse).parameters.values())[len(arguments) :]
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        known = [parameter.name for parameter in parameters]
        options = {choose(name, known, "option for this format:"): value for name, value in options.items()}
    return parse(*arguments, **options)


def is_onex_file(path: PathLike) -> bool:
    """Whether a file is an ONEx config, the one format that can also hold a workload."""
    return _parser_for(path)[0] is parse_onex_fabric


def write_fabric(fabric: Fabric, path: PathLike, format: str = "onex") -> Path:
    """Write a fabric as `"onex"`, `"infra"` (infra.proto) or `"topoconfig"`, so that it reads back the same.

    The first two are YAML if the path ends in `.yaml` or `.yml`, and JSON otherwise. What the format cannot express
    is an error, and a failed write leaves an old file whole.
    """
    format = choose(format, ("onex", "infra", "topoconfig"), "format")
    check_fabric(fabric, "the first argument, before the path")
    if format == "topoconfig":
        write_topoconfig(fabric, path)
        return Path(path)
    document = onex_document(fabric) if format == "onex" else infra_document(fabric)
    if str(path).lower().removesuffix(".gz").endswith((".yaml", ".yml")):
        return write_text(path, format_yaml(document))
    return write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def _parser_for(path: PathLike) -> tuple[Callable[..., Fabric], tuple[Any, ...]]:
    """The parser of a file's format, and the content in the form that it takes."""
    text, source = read_text(path), str(path)
    if not text.strip():
        raise WorkbenchError(f"{source} is empty. Give {_FORMATS}.")
    if is_infiniband(text):
        return parse_infiniband, (text, source)
    tree = parse_document(text, source)
    if is_infra(tree):
        return parse_infra, (tree, source, text)
    if is_onex(tree):
        return parse_onex_fabric, (tree, source, text)
    found = f": its top-level keys are {some(tree)}" if isinstance(tree, dict) and tree else ""
    raise WorkbenchError(f"{source} does not describe a fabric{found}. Give {_FORMATS}.")
