"""What the groups at one provider share: a connection, batched reads, and the list of groups."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from nodescaler.api.providers import ProviderSpec
from nodescaler.providers.protocol import Provider


@dataclass(frozen=True, slots=True)
class Found:
    """A group that discovery came upon. Its sizes, template and price are read live, like any group's."""

    name: str
    """Its name at the provider."""
    provider: ProviderSpec
    tags: Mapping[str, str] | None = field(default_factory=dict)
    """None while they cannot be read, when no rule that selects by tag can be judged."""
    options: Mapping[str, str] = field(default_factory=dict)
    """Cluster Autoscaler's per-group options as written there, such as `scaledownunneededtime: 5m`."""
    aliases: tuple[ProviderSpec, ...] = ()
    """Other ways in which a user could name the same machines."""


class Backend(Protocol):
    """Constructing one, and `open`, do no I/O. Each takes its own provider's part of a spec."""

    def open(self, spec: Any, /) -> Provider: ...

    async def discover(self, source: Any, /) -> list[Found]:
        """The whole list, or a ProviderError: a group that is left out stops being managed."""

    async def close(self) -> None: ...
