"""Protocol buffer messages from a short table, for those whose official classes would import TensorFlow."""

from collections.abc import Mapping
from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: descriptor_pb2.DescriptorProto, name: str, number: int, kind: str) -> None:
    shape, _, kind = kind.rpartition(" ")
    field = message.field.add(name=name, number=number, label=_Field.LABEL_REPEATED if shape else _Field.LABEL_OPTIONAL)
    if shape == "map":
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "key", 1, "string")
        _add_field(entry, "value", 2, kind)
        kind = entry.name
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, kind


def define(messages: Mapping[str, Mapping[str, tuple[int, str]]]) -> SimpleNamespace:
    """Return a class for each message. A field is its number and a type: `int64`, `repeated Dim`, `map Tensor`."""
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field, (number, kind) in fields.items():
            _add_field(message, field, number, kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return SimpleNamespace(
        **{name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}
    )
