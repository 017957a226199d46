"""What the three kinds share: field types, metadata and conditions."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel

from nodescaler.api import duration, quantity

GROUP = "nodescaler.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
PAUSED = f"{GROUP}/paused"

Pause = Literal["all", "disruption"]


def path(plural: str, name: str = "") -> str:
    return f"/apis/{API_VERSION}/{plural}/{name}".rstrip("/")


def rules(*checks: tuple[str, str], **more: Any) -> dict[str, Any]:
    """Schema entries that make the API server enforce each (CEL rule, message)."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in checks], **more}


def timestamp(instant: float) -> str:
    return datetime.fromtimestamp(instant, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def micro_timestamp() -> str:
    """Now, as a Lease spells it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _read_duration(value: object) -> object:
    # Our own code passes seconds as a float. A user's bare 600 is an int, and lacks its unit.
    return value if isinstance(value, float) else duration.seconds(str(value))


def _read_instant(value: object) -> object:
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return moment.timestamp() if isinstance(moment, datetime) else moment


def _checked_quantity(text: str) -> str:
    quantity.thousandths(text)
    return text


_DURATION_RULE = (f"self.matches(r'{duration.PATTERN}')", "must be a duration such as 90s, 10m or 1h30m (a day is 24h)")
# A CEL rule over maps of quantities is beyond the API server's cost limit, and a refusal by pattern only quotes the
# pattern. So the advice is a branch of it that nothing matches.
_QUANTITY_PATTERN = f"$ a quantity such as 4, 3920m or 14Gi |{quantity.PATTERN}"
# A pod may say `cpu: 0.5`, which int-or-string refuses. So a quantity has no type, and each type that is neither text
# nor a number gets a check that it cannot pass.
_TEXT_OR_NUMBER = {
    "x-kubernetes-preserve-unknown-fields": True,
    "not": {"enum": [True, False]},
    "minItems": 1,
    "maxItems": 0,
    "minProperties": 1,
    "maxProperties": 0,
}

Duration = Annotated[
    float,
    BeforeValidator(_read_duration),
    PlainSerializer(duration.spell),
    WithJsonSchema(rules(_DURATION_RULE, type="string", maxLength=duration.LONGEST_TEXT)),
]
"""Seconds in Python, `1h30m` in YAML."""

Instant = Annotated[
    float,
    BeforeValidator(_read_instant),
    PlainSerializer(timestamp),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
"""Unix seconds in Python, RFC 3339 in YAML."""

Quantity = Annotated[
    str,
    BeforeValidator(str),
    AfterValidator(_checked_quantity),
    WithJsonSchema(_TEXT_OR_NUMBER | {"pattern": _QUANTITY_PATTERN, "minimum": 0, "maxLength": 64}),
]
Resources = dict[str, Quantity]
Count = Annotated[int, Field(ge=0, le=1_000_000)]
Percent = Annotated[float, Field(ge=0, le=100)]
Price = Annotated[float, Field(ge=0, le=1e9)]


class Model(BaseModel):
    """Unknown fields are ignored, so that a later release's objects open. Files are read with `extra="forbid"`."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        frozen=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def as_written(self) -> dict[str, Any]:
        """Only the fields that were set."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True, exclude_unset=True)


class Metadata(Model):
    name: str
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    creation_timestamp: Instant = 0.0
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)

    @property
    def pause(self) -> Pause | None:
        """A stop button must not fail on a typo, so an unknown value stops everything."""
        value = self.annotations.get(PAUSED, "").strip().lower()
        if value in ("", "false", "none"):
            return None
        return "disruption" if value == "disruption" else "all"


class Condition(Model):
    """One aspect of the object's state."""

    type: str
    """The aspect that this condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """The cause, in one word."""
    message: str = ""
    """The cause, and what to do about it."""
    observed_generation: int = 0
    """The generation of the object that this was judged on."""
    last_transition_time: Instant
    """When the status last changed."""


class NodeCounts(Model):
    """Nodes and machines by their state."""

    ready: int = 0
    """Nodes that are ready for pods."""
    unready: int = 0
    """Nodes that were ready, or should be by now, and are not."""
    not_started: int = 0
    """Nodes that have registered and are still starting."""
    unregistered: int = 0
    """Machines on order that have no node yet."""
    long_unregistered: int = 0
    """Machines that have had no node for longer than the provision timeout."""
    draining: int = 0
    """Nodes that are being drained or deleted."""
    failed: int = 0
    """Machines that the provider could not create."""


def overlay(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """`over`, with what it leaves unset taken from `base`. Maps merge; lists do not."""
    merged = dict(base)
    for key, value in over.items():
        below = base.get(key)
        merged[key] = overlay(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return merged
