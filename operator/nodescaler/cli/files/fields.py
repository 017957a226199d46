"""Checks an object against a model, and names each field that is wrong."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nodescaler.cli.files.documents import Document
from nodescaler.cli.output import Failure

M = TypeVar("M", bound=BaseModel)
MISTAKES_SHOWN = 10


def checked(
    document: Document, model: type[M], value: Any, at: str = "", extra: Literal["forbid", "ignore"] | None = None
) -> M:
    """`value` is the part of the document that is found `at` that field."""
    try:
        return model.model_validate(without_nulls(value), extra=extra, by_name=False)
    except ValidationError as error:
        shown = error.errors(include_url=False)[:MISTAKES_SHOWN]
        raise Failure(*(f"{document}: {field_path((at, *e['loc']))}: {problem(e)}" for e in shown)) from None


def without_nulls(value: Any) -> Any:
    """The API server takes a field with no value as unset."""
    if isinstance(value, dict):
        return {key: without_nulls(part) for key, part in value.items() if part is not None}
    return [without_nulls(part) for part in value] if isinstance(value, list) else value


def field_path(steps: Iterable[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")


def problem(error: ErrorDetails) -> str:
    found = error["input"]
    match error["type"]:
        case "extra_forbidden":
            return "unknown field"
        case "missing":
            return "is required"
        case "value_error":
            return error["msg"].removeprefix("Value error, ")
        case "string_type" if not isinstance(found, dict | Sequence):
            return f"must be text, so put it in quotes (found {str(found).lower()})"
        case "model_type" | "dict_type":
            return f"must be a map (found {str(found)[:60]!r})"
    return f"{error['msg'].replace('Input should', 'must')} (found {str(found)[:60]!r})"
