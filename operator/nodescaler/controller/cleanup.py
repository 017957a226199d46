"""Undoes all that an operator leaves in a cluster. It needs no operator, and deletes no machine."""

import asyncio
from collections.abc import AsyncIterator

from nodescaler.cluster.group import DISRUPTION
from nodescaler.cluster.state import Cluster
from nodescaler.controller.node_marks import release_node
from nodescaler.controller.status_object import release_status_object
from nodescaler.controller.steering import nominate
from nodescaler.kube.client import ApiError, Client

_ROUNDS = 5


async def clean_up(client: Client) -> AsyncIterator[str]:
    """Says what it has undone. The caller holds the Lease, or an operator would put it all back."""
    marked = [
        node for node in await client.list("/api/v1/nodes") if DISRUPTION in node["metadata"].get("annotations", {})
    ]
    await asyncio.gather(*(release_node(client, node) for node in marked))
    for node in marked:
        yield f"node/{node['metadata']['name']} released"
    for _ in range(_ROUNDS):
        cluster = Cluster()
        cluster.load(pod | {"kind": "Pod"} for pod in await client.list("/api/v1/pods", fieldSelector="spec.nodeName="))
        steered = [pod for pod in cluster.pending.values() if pod.waiting and pod.waiting.steered]
        if not steered:
            break
        for pod in steered:
            try:
                await nominate(client, pod, None)
                yield f"pod/{pod.key} is no longer nominated"
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
    if await release_status_object(client):
        yield "autoscalerstatus/cluster has no finalizer now"
