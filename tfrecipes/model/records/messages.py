"""Protobuf classes from a short description, with no generated code to go stale."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def message_class(messages: dict[str, dict[str, str]], root: str, one_of: str = "") -> Any:
    """Fields are numbered from 1, and `*` marks a repeated type.

    The message named by `one_of` holds only one of its fields, in a group called `kind`.
    """
    fields = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{root}.proto", syntax="proto3")
    for name, members in messages.items():
        message = file.message_type.add(name=name)
        if name == one_of:
            message.oneof_decl.add(name="kind")
        for number, (member, spec) in enumerate(members.items(), 1):
            field, kind = message.field.add(name=member, number=number), spec.lstrip("*")
            field.label = fields.LABEL_REPEATED if spec[0] == "*" else fields.LABEL_OPTIONAL
            if kind in messages:
                field.type, field.type_name = fields.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(fields, f"TYPE_{kind.upper()}")
            if name == one_of:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()  # private, or the names would clash with TensorFlow's
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(root))
