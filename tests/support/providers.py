"""Opening providers as the operator does, and breaking their way to an API server."""

import base64
from contextlib import contextmanager

from nodescaler.api.nodegroup import NodeGroup
from nodescaler.kube.client import ApiError, Client
from nodescaler.providers.registry import Providers


def node_group(name="a", **provider):
    template = {"capacity": {"cpu": 4, "memory": "16Gi"}}
    return NodeGroup.model_validate({"metadata": {"name": name}, "spec": {"provider": provider, "template": template}})


async def put_secret(client, name, data):
    encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
    body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": encoded}
    await client.patch(f"/api/v1/namespaces/default/secrets/{name}", body, "apply")


class Opener:
    """Each provider is opened as if by a new process. All are closed together."""

    def __init__(self, client=None):
        self._client = client
        self._opened = []

    def open(self, name="a", **provider):
        self._opened.append(Providers(self._client, allow_simulated=True).open(node_group(name, **provider)))
        return self._opened[-1]

    async def close(self):
        while self._opened:
            await self._opened.pop().close()


class FaultyClient(Client):
    """Fails calls in the ways that the real client reports."""

    before = None
    """Awaited with (method, path) ahead of each call."""
    _fault = None

    @contextmanager
    def fault(self, kind):
        self._fault = kind
        try:
            yield
        finally:
            self._fault = None

    async def request(self, method, path, **details):
        if self.before:
            await self.before(method, path)
        if self._fault == "throttled" or (self._fault == "reads throttled" and method == "GET"):
            raise ApiError(429, "TooManyRequests", "slow down")
        if self._fault == "silent":
            raise ApiError(0, "Timeout", "no answer")
        answer = await super().request(method, path, **details)
        if self._fault == "lost" and method != "GET":
            raise ApiError(0, "NoAnswer", "the connection was reset")
        return answer
