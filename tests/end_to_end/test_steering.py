"""Steering against the real scheduler of each supported release. A start-up taint holds new nodes back."""

import pytest

from nodescaler.api.base import PAUSED
from nodescaler.cluster.pod import STEERING_MANAGER
from tests.support.looking import bound, nodes, pods
from tests.support.objects import ZONE, deployment, group, policy, size, spread, taint
from tests.support.shared_plane import SharedPlane
from tests.support.waiting import eventually

VITAL = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "vital"}, "value": 1000}
# Two nodes hold these exactly, and only as 3 + 1. Left alone, the scheduler may put the small pods on one node.
TIGHT = (deployment("small", 2, cpu=1), deployment("large", 2, cpu=3))


@pytest.fixture(scope="module", params=["1.33", "1.34"])
def control_plane(request):
    with SharedPlane(request.param) as plane:
        yield plane


def held(name="a", **labels):
    warming = [taint("warming")]
    template = {"allocatable": size(), "taints": warming, "startupTaints": warming, "labels": labels}
    return group(name, template=template, simulated={"bootTime": "0s"})


async def lift(client, count):
    async def registered():
        found = await nodes(client)
        return len(found) == count and found

    for node in await eventually(registered):
        await client.patch(f"/api/v1/nodes/{node['metadata']['name']}", {"spec": {"taints": []}})


async def ours(client):
    """The unbound pods that we have nominated."""
    waiting = await client.list("/api/v1/pods", fieldSelector="spec.nodeName=")
    return {
        pod["metadata"]["name"]: pod["status"]["nominatedNodeName"]
        for pod in waiting
        for entry in pod["metadata"]["managedFields"]
        if entry["manager"] == STEERING_MANAGER and pod["status"].get("nominatedNodeName")
    }


async def nominated(client, count):
    async def has_all():
        found = await ours(client)
        assert len(found) == count
        return [found]

    return (await eventually(has_all))[0]


async def all_bound(client):
    await eventually(lambda: bound(client, "small", 2))
    await eventually(lambda: bound(client, "large", 2))


async def test_a_tight_plan_holds_although_the_operator_is_killed_at_each_step(cluster, client, run_operator):
    cluster.apply(policy(), held(), *TIGHT)
    operator = await run_operator().ready()
    await eventually(lambda: "kind='ScaleUp'" in operator.log)
    for _ in ("after the order", "after the nominations"):
        operator.kill()
        await client.delete(f"{client.leases}/nodescaler")
        operator = await run_operator().ready()
        seats = await nominated(client, 4)
    assert len({(name[:5], node) for name, node in seats.items()}) == 4
    await lift(client, 2)
    await all_bound(client)


async def test_nominations_that_a_dead_operator_left_keep_no_pod_waiting(cluster, client, run_operator):
    cluster.apply(policy(), held(), deployment("web", 8))
    operator = await run_operator().ready()
    await nominated(client, 8)
    operator.kill()
    await lift(client, 2)
    await eventually(lambda: bound(client, "web", 8), timeout=20)


async def test_a_pod_of_higher_priority_takes_the_room_and_the_others_get_more(cluster, client, run_operator):
    cluster.apply(policy(), held(), VITAL, deployment("web", 4))
    await run_operator().ready()
    await nominated(client, 4)
    tolerant = [{"key": "warming", "operator": "Exists"}]
    cluster.apply(deployment("vital", 1, cpu=4, priorityClassName="vital", tolerations=tolerant))
    await eventually(lambda: bound(client, "vital", 1))
    await lift(client, 2)
    await eventually(lambda: bound(client, "web", 4))


async def test_a_nomination_by_preemption_is_left_alone(cluster, client, kubectl, run_operator):
    cluster.apply(policy(), held(), VITAL, deployment("web", 1, cpu=4))
    await run_operator().ready()
    await lift(client, 1)
    await eventually(lambda: bound(client, "web", 1))
    (victim,) = await pods(client, "web")
    where = f"/api/v1/namespaces/default/pods/{victim['metadata']['name']}"
    await client.patch(where, {"metadata": {"finalizers": ["example.com/hold"]}})
    cluster.apply(deployment("vital", 1, cpu=4, priorityClassName="vital"))

    async def preemptor_waits_beside_the_steered_successor():
        (preemptor,), steered = await pods(client, "vital"), await ours(client)
        assert preemptor["status"].get("nominatedNodeName") == victim["spec"]["nodeName"]
        return [name[:3] for name in steered] == ["web"]

    await eventually(lambda: pods(client, "vital"))
    await eventually(preemptor_waits_beside_the_steered_successor)
    await client.patch(where, {"metadata": {"finalizers": None}})
    await lift(client, 2)
    await eventually(lambda: bound(client, "vital", 1))
    await eventually(lambda: bound(client, "web", 1))


async def test_replicas_that_spread_do_not_block_each_other(cluster, client, run_operator):
    zones = [held(zone, **{ZONE: zone}) for zone in "ab"]
    cluster.apply(policy(), *zones, deployment("web", 8, topologySpreadConstraints=spread("web")))
    await run_operator().ready()
    await nominated(client, 8)
    await lift(client, 2)
    await eventually(lambda: bound(client, "web", 8), timeout=30)


async def test_a_pause_and_the_policys_switch_each_withdraw_the_nominations(cluster, client, kubectl, run_operator):
    cluster.apply(policy(), held(), deployment("web", 4))
    await run_operator().ready()
    await nominated(client, 4)
    kubectl("annotate", "nodegroup", "a", f"{PAUSED}=all")
    await nominated(client, 0)
    kubectl("annotate", "nodegroup", "a", f"{PAUSED}-")
    await nominated(client, 4)
    cluster.apply(policy(scaleUp={"steering": False}))
    await nominated(client, 0)
    await lift(client, 1)
    await eventually(lambda: bound(client, "web", 4))
