"""The running operator takes each provider from zero to three nodes and back."""

import asyncio
from functools import partial

import pytest

from nodescaler.api.base import API_VERSION, path
from nodescaler.kube.client import Client
from tests.support.cluster_api import GROUP, KINDS, TEMPLATES, ClusterApi
from tests.support.grpc_cloud import GrpcCloud, identity, serving
from tests.support.plane import Plane
from tests.support.providers import put_secret
from tests.support.waiting import eventually

NODES = "/api/v1/nodes"
SIZE = {"cpu": "4", "memory": "16Gi", "pods": "58"}
HASTY = {"scaleDown": {"unneededTime": "1s", "delayAfterAdd": "0s"}}


def manifest(kind, name, spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def deployment(replicas):
    """One pod fills a node. With no grace period, a pod goes without a kubelet's help."""
    container = {"name": "web", "image": "web", "resources": {"requests": {"cpu": "3"}}}
    pod = {"containers": [container], "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}


class Cloud:
    """Each look lets the provider work, and gives each of its machines a node."""

    def __init__(self, client, machines):
        self._client = client
        self._machines = machines

    async def holds(self, pods_bound, nodes):
        wanted = await self._machines()
        existing = {node["metadata"]["name"] for node in await self._client.list(NODES)}
        for name in existing - wanted.keys():
            await self._client.delete(f"{NODES}/{name}")
        for name in wanted.keys() - existing:
            status = {"capacity": SIZE, "allocatable": SIZE, "conditions": [{"type": "Ready", "status": "True"}]}
            metadata = {
                "name": name,
                "labels": {"pool": "a", "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"},
            }
            await self._client.create(
                NODES, {"metadata": metadata, "spec": {"providerID": wanted[name]}, "status": status}
            )
        pods = await self._client.list("/api/v1/pods")
        return (sum("nodeName" in pod["spec"] for pod in pods), len(wanted)) == (pods_bound, nodes)


async def up_and_down(cluster, client, machines):
    cloud = Cloud(client, machines)
    for replicas in (3, 0):
        await asyncio.to_thread(cluster.apply, deployment(replicas))
        await eventually(partial(cloud.holds, replicas, replicas))


@pytest.fixture(scope="module")
def management(kubernetes_version):
    with Plane(kubernetes_version) as plane:
        yield plane


@pytest.fixture
async def capi(management):
    """Cluster API, in a cluster of its own."""
    connected = await Client.connect(str(management.kubeconfig))
    installed = await ClusterApi(connected).install()
    yield installed
    for collection in (*map(installed.path, KINDS), TEMPLATES):
        await connected.delete(collection)
    await connected.close()


async def test_cluster_api_from_the_workload_cluster(cluster, client, management, capi, run_operator, tmp_path):
    await capi.add_group("a")
    await capi.add_infrastructure("a", {"capacity": SIZE})
    management.write_kubeconfig(kubeconfig := tmp_path / "kubeconfig", {"token": management.token})
    await put_secret(client, "management", {"kubeconfig": kubeconfig.read_bytes()})
    provider = {"clusterAPI": {"namespace": "default", "name": "a", "kubeconfigSecret": "management"}}
    cluster.apply(manifest("AutoscalerPolicy", "default", HASTY), manifest("NodeGroup", "a", {"provider": provider}))
    operator = await run_operator(allow_simulated=False).ready()

    async def machines():
        await capi.settle()
        return {f"node-{name}": each["spec"]["providerID"] for name, each in (await capi.machines()).items()}

    await up_and_down(cluster, client, machines)
    assert await capi.replicas("a") == 0
    assert management.token not in operator.log


async def test_a_grpc_server_behind_mutual_tls_whose_groups_are_discovered(cluster, client, run_operator, tmp_path):
    both = identity(tmp_path)
    await put_secret(client, "tls", both)
    server = await GrpcCloud("a", "dear", "system").start(serving(both, both))
    server.groups["dear"].price, server.groups["system"].price = 9.0, 0.01
    discovery = [{"grpc": {"address": server.address, "tlsSecret": "tls"}, "exclude": [{"name": "sys*"}]}]
    cluster.apply(manifest("AutoscalerPolicy", "default", HASTY | {"discovery": discovery}))

    async def machines():
        server.settle()
        return {each.removeprefix("cloud://"): each for each in server.groups["a"].machines}

    async def priced():
        listed = await client.list(path("nodegroups"))
        return [group.get("status", {}).get("pricePerHour") for group in listed] == [0.25, 9.0]

    try:
        await run_operator(allow_simulated=False).ready()
        await eventually(priced)
        await up_and_down(cluster, client, machines)
        assert [group.target for group in server.groups.values()] == [0, 0, 0]
        assert sorted(node["name"] for node in server.deleted) == ["a-0", "a-1", "a-2"]
    finally:
        await server.stop()


async def test_discovery_from_the_management_cluster_costs_no_machine(cluster, client, management, capi, run_operator):
    await capi.add_group("a", replicas=2, annotations={f"{GROUP}/autoscaling-options-scaledownunneededtime": "7h"})
    await capi.settle()
    source = {"clusterAPI": {"clusterName": "prod"}}
    cluster.apply(manifest("AutoscalerPolicy", "default", {"discovery": [source]}))
    await run_operator("--in-management-cluster", env={"KUBECONFIG": str(management.kubeconfig)}).ready()

    async def group():
        return await client.find(path("nodegroups", "a")) or {}

    async def managed():
        return (await group()).get("status", {}).get("target") == 2

    async def gone():
        return not await group()

    await eventually(managed)
    assert (await group())["spec"]["scaleDown"] == {"unneededTime": "7h"}
    cluster.apply(manifest("AutoscalerPolicy", "default", {"discovery": [source | {"exclude": [{"name": "a"}]}]}))
    await eventually(gone)
    assert (await capi.replicas("a"), await capi.marked()) == (2, set())
