"""Tells the files that hold a workload, a training job or a trace, from all others."""

import re

from workbench.errors import WorkbenchError
from workbench.files import PathLike, as_path, read_bytes
from workbench.formats.format import is_folder
from workbench.formats.traces.reader import trace_format

_MODEL_KEY = re.compile(rb"""(?:^(?:\xef\xbb\xbf)?|[{,\r\n])[ \t]*["']?model["']?\s*:""")
_SHAPE_KEY = re.compile(rb"""\b(?:mlp_hidden|layers|config)["']?\s*:""")


def is_training_file(path: PathLike) -> bool:
    if is_folder(path):
        return False
    content = read_bytes(path)
    return trace_format(as_path(path), content) is None and bool(
        _MODEL_KEY.search(content) and _SHAPE_KEY.search(content)
    )


def is_workload_file(path: PathLike) -> bool:
    """Whether this is a training file, a trace's file, or a folder with such traces. One that cannot be read is not."""
    given = as_path(path)
    files = (each for each in sorted(given.glob("[!.]*")) if each.is_file()) if is_folder(given) else [given]
    try:
        return any(trace_format(each, read_bytes(each)) for each in files) or is_training_file(given)
    except WorkbenchError:
        return False
