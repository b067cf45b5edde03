"""The protobuf messages of a Chakra execution trace, with the fields that a replay needs."""

import io
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, proto
from google.protobuf.message import DecodeError

from workbench.errors import WorkbenchError

_Field = descriptor_pb2.FieldDescriptorProto
_VALUE_TYPES = (
    *("double", "float", "int32", "int64", "uint32", "uint64", "sint32", "sint64"),
    *("fixed32", "fixed64", "sfixed32", "sfixed64", "bool", "string", "bytes"),
)
# A field is its number, its name, and its type: a scalar's or a message's name, in a list if it repeats.
_MESSAGES: dict[str, list[tuple[int, str, str | list[str]]]] = {
    "Attribute": [(1, "name", "string"), *((3 + 2 * n, f"{each}_value", each) for n, each in enumerate(_VALUE_TYPES))],
    "Inputs": [(1, "values", "string")],
    "Metadata": [(1, "version", "string"), (2, "attributes", ["Attribute"])],
    "Node": [
        (1, "id", "uint64"),
        (2, "name", "string"),
        (3, "type", "int32"),
        (5, "data_deps", ["uint64"]),
        (7, "duration_micros", "uint64"),
        (8, "inputs", "Inputs"),
        (10, "attributes", ["Attribute"]),
    ],
}


@cache
def _message_class(name: str) -> Any:
    # In proto2 a value of zero is still seen to be set. The bytes on the wire are the same as proto3's.
    file = descriptor_pb2.FileDescriptorProto(name="chakra.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, field_name, declared in fields:
            label = _Field.LABEL_REPEATED if isinstance(declared, list) else _Field.LABEL_OPTIONAL
            kind = declared[0] if isinstance(declared, list) else declared
            field = message.field.add(name=field_name, number=number, label=label)
            field.type = getattr(_Field, "TYPE_MESSAGE" if kind in _MESSAGES else f"TYPE_{kind.upper()}")
            if kind in _MESSAGES:
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def parse_nodes(content: bytes, path: str) -> list[Any]:
    """The nodes of a file. Each message follows its length, and the first is the file's metadata."""
    stream, nodes = io.BytesIO(content), []
    try:
        proto.parse_length_prefixed(_message_class("Metadata"), stream)
        while (node := proto.parse_length_prefixed(_message_class("Node"), stream)) is not None:
            nodes.append(node)
    except (DecodeError, ValueError, OverflowError):
        raise WorkbenchError(
            f"{path} is cut off, damaged or not a Chakra trace: node {len(nodes) + 1} cannot be read. Copy it again."
        ) from None
    return nodes


def attributes_of(node: Any) -> dict[str, Any]:
    """A node's single-valued attributes, whichever type of number holds them."""
    return {
        attribute.name: value
        for attribute in node.attributes
        for field, value in attribute.ListFields()
        if field.name != "name"
    }
