"""What the groups of one management cluster share."""

import asyncio
from typing import Literal

from nodescaler.api.discovery import ClusterApiSource
from nodescaler.api.providers import ClusterApiSpec, ProviderSpec
from nodescaler.kube.client import Client
from nodescaler.providers.backend import Found
from nodescaler.providers.clusterapi.access import Access, Missing
from nodescaler.providers.clusterapi.group import ClusterApiGroup
from nodescaler.providers.clusterapi.objects import GROUP, MAX_SIZE, Scalable
from nodescaler.providers.protocol import ProviderError
from nodescaler.providers.tags import prefixed

Kind = Literal["MachineDeployment", "MachineSet", "MachinePool"]
KINDS: tuple[Kind, ...] = ("MachineDeployment", "MachineSet", "MachinePool")
READS_IN_FLIGHT = 16


class Management:
    def __init__(self, home: Client, kubeconfig_secret: str | None) -> None:
        self._access = Access(home, kubeconfig_secret)
        self._read_slots = asyncio.Semaphore(READS_IN_FLIGHT)

    def open(self, spec: ClusterApiSpec) -> ClusterApiGroup:
        return ClusterApiGroup(spec, self._access, self._read_slots)

    async def discover(self, source: ClusterApiSource) -> list[Found]:
        listed = [(kind, group) for kind in KINDS for group in await self._list(kind, source)]
        adopted = [(kind, group) for kind, group in listed if _opted_in(group, source)]
        if len(namespaces := sorted({group.metadata.namespace for _, group in adopted})) > 1:
            raise ProviderError(f"set namespace: there is a Cluster {source.cluster_name} in {', '.join(namespaces)}")
        return [_found(kind, group, source) for kind, group in adopted]

    async def close(self) -> None:
        await self._access.close()

    async def _list(self, kind: Kind, source: ClusterApiSource) -> list[Scalable]:
        try:
            return await self._access.list(await self._access.path(kind, source.namespace), Scalable, source.labels)
        except Missing:
            if kind == "MachinePool":  # an optional feature
                return []
            raise


def _opted_in(group: Scalable, source: ClusterApiSource) -> bool:
    """A MachineDeployment's annotations are copied to its MachineSets, which are no groups of their own."""
    return (
        group.spec.cluster_name == source.cluster_name
        and group.metadata.annotations.get(MAX_SIZE, "0").strip() != "0"
        and not group.metadata.owner("MachineDeployment")
    )


def _found(kind: Kind, group: Scalable, source: ClusterApiSource) -> Found:
    metadata = group.metadata
    spec = ClusterApiSpec(
        kind=kind, namespace=metadata.namespace, name=metadata.name, kubeconfig_secret=source.kubeconfig_secret
    )
    options = prefixed(f"{GROUP}/autoscaling-options-", metadata.annotations)
    return Found(metadata.name, ProviderSpec(clusterAPI=spec), metadata.labels, options)
