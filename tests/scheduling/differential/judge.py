"""Builds a random cluster on the real control plane, and has the real scheduler judge each pod on each node.

An extender is told which nodes passed all the scheduler's filters. Ours notes them and refuses them all, so no pod is
ever bound and each is judged against the same cluster.
"""

import asyncio
import json
import random
from typing import NamedTuple

from aiohttp import web
from aiohttp.test_utils import TestServer

from nodescaler.cluster.kinds import BY_NAME, KINDS
from nodescaler.kube.client import Client
from tests.scheduling.differential import pods
from tests.scheduling.differential.storage import Storage
from tests.support.waiting import eventually

PROBES = 100
VERDICTS = PROBES * len(pods.NODES)
_PATHS = {name: kind.path for name, kind in BY_NAME.items()} | {"RuntimeClass": "/apis/node.k8s.io/v1/runtimeclasses"}


class Dice(random.Random):
    def chance(self, odds):
        return self.random() < odds

    def some(self, options, least, most):
        return self.sample(options, min(len(options), self.randint(least, most)))

    def fields(self, options):
        """Keeps each of `{field: (odds, value)}` by its odds."""
        return {field: value for field, (odds, value) in options.items() if self.chance(odds)}


class Judgement(NamedTuple):
    seed: str
    objects: list
    """As the API server returns them."""
    accepted: dict
    """By pending pod, the nodes that the scheduler accepts."""


def _stages(seed):
    """The objects of one cluster. Those of a stage need only the earlier stages."""
    dice = Dice(seed)
    storage = Storage(dice)
    spaces = [{"kind": "Namespace", "metadata": {"name": n, "labels": labels}} for n, labels in pods.NAMESPACES.items()]
    overhead = {"podFixed": {"cpu": "250m", "memory": "100Mi"}}
    runtime = {"kind": "RuntimeClass", "metadata": {"name": "heavy"}, "handler": "heavy", "overhead": overhead}
    nodes = [pods.node(dice, name) for name in pods.NODES]
    hosts = [dice.choice([*pods.NODES, "absent"]) for _ in range(dice.choice([10, 30, 45]))]
    residents = [pods.pod(dice, f"resident-{number}", host) for number, host in enumerate(hosts)]
    probes = [pods.pod(dice, f"probe-{number}") for number in range(PROBES)]
    return [*spaces, runtime, *nodes], [storage.mount(pod) for pod in residents + probes], storage.objects


async def _create(client, wanted, uids):
    """Besides the object's own fields, `wanted` may say `isDeleted`, and name a pod that it is `ownedBy`."""
    kind, meta = wanted["kind"], wanted["metadata"]
    prefix, _, plural = _PATHS[kind].rpartition("/")
    folder = f"{prefix}/namespaces/{meta['namespace']}/{plural}" if "namespace" in meta else _PATHS[kind]
    path = f"{folder}/{meta['name']}"
    if owner := wanted.pop("ownedBy", None):
        meta["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "Pod", "name": owner, "uid": uids[owner], "controller": True}
        ]
    is_deleted = wanted.pop("isDeleted", False)
    uids[meta["name"]] = (await client.create(folder, wanted))["metadata"]["uid"]
    if kind == "Node":  # admission has added the not-ready taint
        await client.patch(path, {"spec": wanted["spec"]})
    elif "status" in wanted:
        await client.patch(f"{path}/status", {"status": wanted["status"]})
    if is_deleted:  # with no kubelet and no controller, it stays as terminating
        await client.delete(path)


def _start_scheduler(plane, extender_url):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 1000, "burst": 1000},
        "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
        "extenders": [
            {"urlPrefix": extender_url, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}
        ],
    }
    (path := plane.folder / "judge.json").write_text(json.dumps(config))
    plane.start_scheduler(f"--config={path}")


async def _all_are_judged(plane, client):
    plane.check()
    pending = await client.list("/api/v1/pods", fieldSelector="spec.nodeName=")
    conditions = [condition for pod in pending for condition in pod["status"].get("conditions", ())]
    assert all(condition["reason"] == "Unschedulable" for condition in conditions), conditions
    return len(conditions) == PROBES


async def _accepted(plane, client):
    """A scheduler that starts now has read the whole cluster before it judges any pod."""
    accepted = {}

    async def note(request):
        asked = await request.json()
        accepted[asked["Pod"]["metadata"]["name"]] = set(asked["NodeNames"])
        return web.json_response({"NodeNames": [], "FailedNodes": dict.fromkeys(asked["NodeNames"], "noted")})

    extender = web.Application()
    extender.router.add_post("/filter", note)
    async with TestServer(extender, host="127.0.0.1") as server:
        try:
            _start_scheduler(plane, str(server.make_url("")))
            await eventually(lambda: _all_are_judged(plane, client), timeout=120)
        finally:
            plane.stop("kube-scheduler")
    return {f"probe-{number}": accepted.get(f"probe-{number}", set()) for number in range(PROBES)}


async def _judge(plane, seed):
    client, uids = await Client.connect(str(plane.kubeconfig)), {}
    try:
        for stage in _stages(seed):
            await asyncio.gather(*(_create(client, wanted, uids) for wanted in stage))
        accepted = await _accepted(plane, client)
        objects = [item | {"kind": kind.name} for kind in KINDS for item in await client.list(kind.path)]
    finally:
        await client.close()
    Dice(seed).shuffle(objects)  # the verdicts must not depend on the order in which a mirror hears of them
    return Judgement(seed, objects, accepted)


def judge(plane, seed):
    plane.reset(api_only=True)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(_judge(plane, seed))
