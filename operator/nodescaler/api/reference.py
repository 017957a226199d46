"""The manual's reference page, generated from the same schemas as the CustomResourceDefinitions."""

from collections.abc import Iterator

from nodescaler.api.base import API_VERSION
from nodescaler.api.crds import KINDS, Kind, Schema, schema

_INTRO = f"""# API reference

Generated from the models by `make crds`. `kubectl explain nodegroup.spec` shows the same text.

All three kinds are cluster-scoped, in `{API_VERSION}`. `kubectl get nodescaler` lists them together.
A duration is spelled `90s`, `10m` or `1h30m`, and a quantity `4`, `0.5`, `3920m` or `14Gi`. `[]` marks a list's items.
The API server fills in no default: a policy's `status.effective` shows the values in force.
"""
_HEADER = ("| Field | Type | Default | Meaning |", "|---|---|---|---|")
_STATUS_HEADER = ("| Field | Type | Meaning |", "|---|---|---|")


def markdown() -> str:
    seen: dict[str, str] = {}
    return "\n".join([_INTRO, *(line for kind in KINDS for line in _section(kind, seen))])


def _section(kind: Kind, seen: dict[str, str]) -> Iterator[str]:
    name, root = kind.model.__name__, schema(kind.model)
    yield from (f"## {name}", "", f"{root['description']} Short name: `{kind.short_name}`.", "")
    for part, header in (("spec", _HEADER), ("status", _STATUS_HEADER)):
        if part in root["properties"]:
            yield from (f"### {name} {part}", "", *header)
            for field, type_, default, meaning in _rows(root["properties"][part], "", f"{name} `{part}.", seen):
                cells = (field, type_, default, meaning) if part == "spec" else (field, type_, meaning)
                yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
            yield ""


def _rows(parent: Schema, prefix: str, where: str, seen: dict[str, str]) -> Iterator[tuple[str, str, str, str]]:
    """An object that was spelled out before is referred to."""
    for name, field in parent["properties"].items():
        meaning, _, default = field["description"].partition(" Default: ")
        default = "required" if name in parent.get("required", ()) else default and f"`{default.removesuffix('.')}`"
        inner, path = (field["items"], f"{prefix}{name}[]") if "items" in field else (field, f"{prefix}{name}")
        here = f"{where}{path}`"
        first = seen.setdefault(repr(inner["properties"]), here) if "properties" in inner else None
        same = f" Its fields are those of {first}." if first and first != here else ""
        yield f"`{prefix}{name}`", _type(field), default, meaning.replace("*", r"\*") + same
        if first == here:
            yield from _rows(inner, f"{path}.", where, seen)


def _type(field: Schema) -> str:
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if "additionalProperties" in field:
        return f"map of {_type(field['additionalProperties'])}"
    if "type" not in field:
        return "count or percentage" if field.get("x-kubernetes-int-or-string") else "quantity"
    if any("a duration" in rule["message"] for rule in field.get("x-kubernetes-validations", ())):
        return "duration"
    return "time" if field.get("format") == "date-time" else str(field["type"])
