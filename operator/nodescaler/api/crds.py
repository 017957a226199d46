"""The three CustomResourceDefinitions, generated from the models."""

import json
from typing import Any, NamedTuple

from nodescaler.api import duration, nodegroup, policy, status
from nodescaler.api.base import GROUP, VERSION, Model

Schema = dict[str, Any]

_STRUCTURE = ("type", "format", "x-kubernetes-int-or-string", "x-kubernetes-preserve-unknown-fields")
_CHECKS = (
    *("enum", "pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
    *("minProperties", "maxProperties", "required", "not", "x-kubernetes-validations"),
)


class Column(NamedTuple):
    name: str
    type: str
    path: str
    wide: bool = False


class Kind(NamedTuple):
    model: type[Model]
    plural: str
    short_name: str
    columns: tuple[Column, ...]


_AGE = Column("Age", "date", ".metadata.creationTimestamp")
_READY = '.status.conditions[?(@.type=="Ready")]'

KINDS = (
    Kind(
        nodegroup.NodeGroup,
        nodegroup.PLURAL,
        "ng",
        (
            Column("Min", "integer", ".status.minSize"),
            Column("Target", "integer", ".status.target"),
            Column("Ready", "integer", ".status.nodes.ready"),
            Column("Max", "integer", ".status.maxSize"),
            Column("State", "string", ".status.state"),
            Column("Price/h", "number", ".status.pricePerHour"),
            _AGE,
            Column("Price-Source", "string", ".status.priceSource", wide=True),
            Column("Message", "string", f"{_READY}.message", wide=True),
        ),
    ),
    Kind(
        policy.AutoscalerPolicy,
        policy.PLURAL,
        "asp",
        (
            Column("Mode", "string", ".status.effective.mode"),
            Column("Scale-Down", "string", ".status.effective.scaleDown.mode"),
            Column("Groups", "integer", ".status.groups"),
            Column("State", "string", f"{_READY}.reason"),
            _AGE,
            Column("Message", "string", f"{_READY}.message", wide=True),
        ),
    ),
    Kind(
        status.AutoscalerStatus,
        status.PLURAL,
        "ast",
        (
            Column("Health", "string", ".status.health"),
            Column("Mode", "string", ".status.mode"),
            Column("Nodes", "integer", ".status.nodes.ready"),
            Column("Pending", "integer", ".status.pendingPods.total"),
            Column("Cost/h", "number", ".status.cost.perHour"),
            Column("Last-Action", "string", ".status.lastAction"),
            Column("Floor/h", "number", ".status.cost.floorPerHour", wide=True),
            Column("Dry-Run", "string", ".status.dryRun.summary", wide=True),
            Column("Leader", "string", ".status.leader", wide=True),
            Column("Heartbeat", "date", ".status.heartbeat", wide=True),
        ),
    ),
)


def definitions() -> list[Schema]:
    return [_definition(kind) for kind in KINDS]


def schema(model: type[Model]) -> Schema:
    """A kind's structural schema. Defaults are told, not filled in: an unset field inherits, or follows the release."""
    source = model.model_json_schema()
    root = _structural(source, source["$defs"], is_input=True)
    fields = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}} | root["properties"]
    fields["metadata"] = {"type": "object"}
    fields["status"] = _structural(source["properties"]["status"], source["$defs"], is_input=False)
    fields["status"]["properties"]["conditions"] |= {
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    }
    fields["status"]["properties"]["conditions"]["items"]["required"] = ["type"]
    required = [name for name in root.pop("required") if name != "metadata"]
    return root | {"properties": fields} | ({"required": required} if required else {})


def _definition(kind: Kind) -> Schema:
    name = kind.model.__name__
    names = {"kind": name, "plural": kind.plural, "singular": name.lower(), "shortNames": [kind.short_name]}
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": column.name, "type": column.type, "jsonPath": column.path}
            | ({"priority": 1} if column.wide else {})
            for column in kind.columns
        ],
        "schema": {"openAPIV3Schema": schema(kind.model)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}", "labels": {"app.kubernetes.io/name": "nodescaler"}},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": names | {"categories": ["nodescaler"]},
            "versions": [version],
        },
    }


def _structural(source: Schema, models: Schema, is_input: bool) -> Schema:
    """A status gets no checks: one odd value from a provider must not keep an order from being saved."""
    source = _flat(source, models)
    kept = _STRUCTURE + _CHECKS if is_input else _STRUCTURE
    out: Schema = {"description": _description(source, is_input)} if "description" in source else {}
    out |= {key: source[key] for key in kept if key in source}
    if "properties" in source:
        out["properties"] = {name: _structural(each, models, is_input) for name, each in source["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(source.get(key), dict):
            out[key] = _structural(source[key], models, is_input)
    return out


def _flat(source: Schema, models: Schema) -> Schema:
    """With its reference followed, and `X | None` as X: to the API server, null is unset."""
    own = {key: value for key, value in source.items() if key not in ("$ref", "anyOf")}
    if "$ref" in source:
        return _flat(models[source["$ref"].rpartition("/")[2]], models) | own
    if "anyOf" in source:
        (only,) = (choice for choice in source["anyOf"] if choice.get("type") != "null")
        return _flat(only, models) | own
    return own


def _description(source: Schema, is_input: bool) -> str:
    text, default = " ".join(source["description"].split()), source.get("default")
    if not is_input or default is None or default == "" or isinstance(default, dict):
        return text
    if source.get("type") == "string" and isinstance(default, float):
        default = duration.spell(default)
    spelled = default if isinstance(default, str) else json.dumps(default).removesuffix(".0")
    return f"{text} Default: {spelled}."
