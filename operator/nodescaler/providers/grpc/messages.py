"""The fields that we use of the protocol's messages, and of the Kubernetes Node inside them.

Cluster Autoscaler 1.35 renumbered some fields but kept the service's name, so both sets are declared: `old_*` is
the number up to 1.34. A map is declared as what it is on the wire, a repeated entry.
"""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClassesForFiles

SERVICE = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"
CREATING, DELETING = 2, 3
OUT_OF_RESOURCES = 1

# Each field is (number, type); a type in a list is repeated.
_FIELDS: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Empty": {},
    "Entry": {"key": (1, "string"), "value": (2, "string")},
    "Seconds": {"seconds": (1, "int64"), "nanos": (2, "int32")},
    "Nanoseconds": {"count": (1, "int64")},
    "GroupId": {"id": (1, "string")},
    "Group": {"id": (1, "string"), "min_size": (2, "int32"), "max_size": (3, "int32")},
    "Groups": {"groups": (1, ["Group"])},
    "Target": {"size": (1, "int32")},
    "Resize": {"delta": (1, "int32"), "id": (2, "string")},
    "NodeName": {
        "provider_id": (1, "string"),
        "name": (2, "string"),
        "labels": (3, ["Entry"]),
        "annotations": (4, ["Entry"]),
    },
    "Delete": {"nodes": (1, ["NodeName"]), "id": (2, "string")},
    # Left undecoded, as nearly all of them are the same as in the last read.
    "Instances": {"instances": (1, ["bytes"])},
    "Instance": {"id": (1, "string"), "status": (2, "InstanceStatus")},
    "InstanceStatus": {"state": (1, "int32"), "error": (2, "InstanceError")},
    "InstanceError": {"code": (1, "string"), "message": (2, "string"), "error_class": (3, "int32")},
    "PriceRequest": {
        "node": (1, "NodeName"),
        "old_start": (2, "Seconds"),
        "old_end": (3, "Seconds"),
        "start": (4, "Seconds"),
        "end": (5, "Seconds"),
    },
    "Price": {"price": (1, "double")},
    "OptionsRequest": {"id": (1, "string"), "defaults": (2, "Options")},
    "OptionsReply": {"options": (1, "Options")},
    "Options": {
        "utilization": (1, "double"),
        "gpu_utilization": (2, "double"),
        "old_unneeded": (3, "Nanoseconds"),
        "old_unready": (4, "Nanoseconds"),
        "old_provision": (5, "Nanoseconds"),
        "zero_or_max": (6, "bool"),
        "unneeded": (8, "Seconds"),
        "unready": (9, "Seconds"),
        "provision": (10, "Seconds"),
    },
    "TemplateReply": {"old_node": (1, "Node"), "node": (2, "Node")},
    "Node": {"metadata": (1, "NodeMetadata"), "spec": (2, "NodeSpec"), "status": (3, "NodeStatus")},
    "NodeMetadata": {"name": (1, "string"), "labels": (11, ["Entry"]), "annotations": (12, ["Entry"])},
    "NodeSpec": {"provider_id": (3, "string"), "taints": (5, ["Taint"])},
    "Taint": {"key": (1, "string"), "value": (2, "string"), "effect": (3, "string")},
    "NodeStatus": {"capacity": (1, ["Resource"]), "allocatable": (2, ["Resource"])},
    "Resource": {"name": (1, "string"), "quantity": (2, "Quantity")},
    "Quantity": {"text": (1, "string")},
}


def _field(name: str, number: int, declared: str | list[str]) -> FieldDescriptorProto:
    field = FieldDescriptorProto(name=name, number=number)
    field.label = field.LABEL_REPEATED if isinstance(declared, list) else field.LABEL_OPTIONAL
    kind = declared[0] if isinstance(declared, list) else declared
    if kind in _FIELDS:
        field.type, field.type_name = field.TYPE_MESSAGE, kind
    else:
        field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return field


def _classes() -> SimpleNamespace:
    file = FileDescriptorProto(name="provider.proto", syntax="proto3")
    for message, fields in _FIELDS.items():
        file.message_type.add(name=message, field=[_field(name, *field) for name, field in fields.items()])
    pool = DescriptorPool()
    pool.Add(file)
    return SimpleNamespace(**GetMessageClassesForFiles([file.name], pool))


wire = _classes()


def to_entries(mapping: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in mapping.items()]


def from_entries(entries: Iterable[Any]) -> dict[str, str]:
    return {entry.key: entry.value for entry in entries}
