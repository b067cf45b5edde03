"""The formats of fabrics that are JSON or YAML documents, for the registry."""

from collections.abc import Callable
from typing import Any

from workbench.fabric.core import Fabric
from workbench.formats.format import FABRIC, Content, Format, checked_options
from workbench.formats.infra.reader import is_infra, parse_infra
from workbench.formats.onex.fabric import is_onex, parse_onex_fabric


def _reader(parse: Callable[..., Fabric]) -> Callable[..., Fabric]:
    def read(content: Content, **options: Any) -> Fabric:
        return parse(content.tree, content.source, content.text, **checked_options(parse, options))

    return read


def _keys(*names: str) -> str:
    return rf"""(?:^|[{{,])\s*["'\u201c]?(?:{"|".join(names)})["'\u201d]?\s*:"""


INFRA = Format(
    "infra.proto or InfraGraph, as JSON or YAML",
    FABRIC,
    _keys("inventory", "device_?instances", "connections", "infrastructure", "instances", "(?:custom|clos)_?fabric"),
    _reader(parse_infra),
    is_infra,
)
ONEX = Format(
    "ONEx, as JSON or YAML",
    FABRIC,
    _keys("fabric", "dataflow", "chaos", "spine_pod_rack", "host_links", "pod_profiles"),
    _reader(parse_onex_fabric),
    is_onex,
)
FORMATS = (INFRA, ONEX)
