"""What is wrong with an object, field by field, in the user's terms."""

from collections.abc import Iterable, Sequence

from pydantic import ValidationError
from pydantic_core import ErrorDetails


def mistakes(error: ValidationError, at: str = "") -> list[str]:
    """Each as `field: problem`. `at` is where the value that was checked is found."""
    return [f"{_field_path((at, *each['loc']))}: {problem(each)}".removeprefix(": ") for each in error.errors()]


def summary(error: ValidationError) -> str:
    return "; ".join(mistakes(error)[:3])


def _field_path(steps: Iterable[str | int]) -> str:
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
