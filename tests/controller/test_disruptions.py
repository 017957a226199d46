"""Drains through the real Eviction API, scheduler and controllers."""

from nodescaler.cluster.node import TO_BE_DELETED
from tests.support.objects import deployment, disruption_budget, group, policy
from tests.support.waiting import eventually

HASTY = {"unneededTime": "1s", "delayAfterAdd": "0s", "keepReplicasApart": False}


async def nodes(client):
    return {node["metadata"]["name"]: node for node in await client.list("/api/v1/nodes")}


async def has_ready(client, app, count):
    found = await client.get(f"/apis/apps/v1/namespaces/default/deployments/{app}")
    return found["status"].get("readyReplicas") == count


async def is_closed(client):
    taints = (taint for node in (await nodes(client)).values() for taint in node["spec"].get("taints", ()))
    return any(taint["key"] == TO_BE_DELETED for taint in taints)


async def test_a_replacement_under_a_budget_is_finished_by_the_next_operator(cluster, client, run_operator):
    cluster.apply(
        policy(scaleDown=HASTY), group("dear"), deployment("web", 2), disruption_budget("web", maxUnavailable=1)
    )
    operator = run_operator()
    await eventually(lambda: has_ready(client, "web", 2))
    (old,) = await nodes(client)
    cluster.apply(group("cheap", price=0.5))
    await eventually(lambda: is_closed(client))
    await operator.terminate()
    run_operator()

    async def is_replaced():
        return old not in await nodes(client) and await has_ready(client, "web", 2)

    await eventually(is_replaced)
    assert [name.partition("-")[0] for name in await nodes(client)] == ["cheap"]


async def test_a_protected_pod_that_is_bound_during_the_wait_keeps_its_node(cluster, client, run_operator):
    cluster.apply(policy(scaleDown=HASTY), group("a"), deployment("web", 1))
    run_operator()
    await eventually(lambda: has_ready(client, "web", 1))
    (name,) = await nodes(client)
    cluster.apply(deployment("web", 0))
    await eventually(lambda: is_closed(client))
    protected = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    cluster.apply(deployment("job", 1, annotations=protected, nodeName=name))

    async def is_released():
        return not (await nodes(client))[name]["spec"].get("taints")

    await eventually(is_released)
    await eventually(lambda: has_ready(client, "job", 1))
