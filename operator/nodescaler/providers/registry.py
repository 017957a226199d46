"""Opens each group's provider. A provider's module, and so its SDK, is imported when it is first used."""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from weakref import WeakValueDictionary

from nodescaler.api.discovery import AwsSource, ClusterApiSource, Discovery
from nodescaler.api.nodegroup import NodeGroup
from nodescaler.api.providers import AwsSpec, ClusterApiSpec, GrpcServer
from nodescaler.kube.client import Client
from nodescaler.providers.backend import Backend, Found
from nodescaler.providers.protocol import Provider, ProviderError

Place = GrpcServer | ClusterApiSpec | ClusterApiSource | AwsSpec | AwsSource


class Providers:
    """`home` is the cluster that the operator runs in; `workload`, if it is another, the one whose nodes it scales."""

    def __init__(self, home: Client, allow_simulated: bool, workload: Client | None = None) -> None:
        self._home = home
        self._workload = workload or home
        self._allow_simulated = allow_simulated
        self._backends: dict[Hashable, Backend] = {}
        self._users: Counter[Hashable] = Counter()
        # An edit of a NodeGroup opens it anew, and must not cost its provider the memory of recent writes.
        self._open: WeakValueDictionary[tuple[Backend, str], Provider] = WeakValueDictionary()

    def open(self, group: NodeGroup) -> Provider:
        provider = group.spec.provider
        spec = provider.grpc or provider.cluster_api or provider.aws
        if spec is None:
            return self._simulated(group)
        key = self._acquire(spec)
        backend = self._backends[key]
        shared = self._open.setdefault((backend, spec.model_dump_json()), backend.open(spec))
        return _Opened(shared, partial(self._release, key))

    async def discover(self, entry: Discovery) -> list[Found]:
        key = self._acquire(entry.source)
        try:
            return await self._backends[key].discover(entry.source)
        finally:
            await self._release(key)

    async def close(self) -> None:
        while self._backends:
            await self._backends.popitem()[1].close()

    def _simulated(self, group: NodeGroup) -> Provider:
        if not self._allow_simulated:
            raise ProviderError("pretend nodes would swallow real pods: in a test cluster, run with --allow-simulated")
        from nodescaler.providers.simulated.provider import SimulatedProvider

        return SimulatedProvider(self._workload, group)

    def _acquire(self, place: Place) -> Hashable:
        key, connect = self._way_to(place)
        if key not in self._backends:
            self._backends[key] = connect()
        self._users[key] += 1
        return key

    async def _release(self, key: Hashable) -> None:
        self._users[key] -= 1
        if not self._users[key]:
            del self._users[key]
            if backend := self._backends.pop(key, None):
                await backend.close()

    def _way_to(self, place: Place) -> tuple[Hashable, Callable[[], Backend]]:
        """Groups with equal keys share a backend."""
        if isinstance(place, GrpcServer):
            from nodescaler.providers.grpc.server import Server

            key = ("grpc", place.address, place.insecure, place.tls_secret, place.timeout)
            return key, partial(Server, self._home, place)
        if isinstance(place, ClusterApiSpec | ClusterApiSource):
            from nodescaler.providers.clusterapi.management import Management

            return ("clusterAPI", place.kubeconfig_secret), partial(Management, self._home, place.kubeconfig_secret)
        from nodescaler.providers.aws.backend import AwsBackend

        return ("aws", place.region), partial(AwsBackend, place.region)


class _Opened:
    """A provider that lets go of its backend when it is closed."""

    def __init__(self, provider: Provider, release: Callable[[], Awaitable[None]]) -> None:
        self.read, self.grow = provider.read, provider.grow
        self.delete, self.cancel = provider.delete, provider.cancel
        self._closers = [release, provider.close]

    async def close(self) -> None:
        while self._closers:
            await self._closers.pop()()
