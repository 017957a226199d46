"""The part of a policy that adopts groups from a provider."""

from nodescaler.api.base import Model


class Discovery(Model):
    """Adopts groups from a provider. Each becomes a NodeGroup that follows its source."""
