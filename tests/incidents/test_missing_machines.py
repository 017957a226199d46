"""Ways in which autoscalers have lost count of their machines, or left pods waiting for some that never came."""

from tests.faults import steps
from tests.incidents.site import NODES
from tests.support.grpc_cloud import Code
from tests.support.objects import deployment, policy, ready_condition

THROTTLED = (Code.RESOURCE_EXHAUSTED, "rate exceeded")


async def test_a_group_whose_size_cannot_be_read_is_not_written_to(site, stage):
    await site.policy(mode="Never")
    await site.group("a", 3)
    await site.run("old", 3, cpu=4)
    await stage.apply(deployment("web", 4, cpu=4))
    site.cloud.refuse["NodeGroupTargetSize"] = THROTTLED
    site.start()
    await stage.says("rate exceeded")
    await site.lets_time_pass()
    assert not site.writes

    site.cloud.refuse.clear()
    await stage.soon(lambda: site.are_running("web", 4))
    assert (site.cloud.groups["a"].target, site.writes) == (7, ["NodeGroupIncreaseSize"])


async def test_a_target_that_is_never_filled_is_given_up_and_costs_no_machine(site, stage):
    await site.policy(mode="Never")
    await site.group("a", 6, provisionTimeout="1s")
    await site.run("web", 6, cpu=4)
    site.launches = False
    site.cloud.groups["a"].target = 7
    site.start()
    await stage.soon(lambda: site.cloud.groups["a"].target == 6)
    await site.lets_time_pass()
    assert (site.writes, len(site.cloud.groups["a"].machines)) == (["NodeGroupDecreaseTargetSize"], 6)


async def test_a_node_in_a_long_drain_is_not_taken_for_one_that_is_arriving(site, stage):
    await site.policy()
    await site.group("a", 2)
    await site.run("full", cpu=3, on="a-1", annotations={"karpenter.sh/do-not-disrupt": "true"})
    await site.run("slow", on="a-2", terminationGracePeriodSeconds=3 * 3600)
    site.slow_to_stop.add("slow")
    site.start()
    await stage.soon(lambda: site.stopping("slow"))
    await site.run("web", cpu=2)
    assert (site.cloud.groups["a"].target, (await site.mark("a-2"))["step"]) == (3, "Draining")


async def test_every_group_is_tried_once_although_the_back_offs_end_on_the_way(site, stage, proxy):
    await stage.apply(policy(scaleUp={"backoff": {"initial": "1ms"}}), deployment("web", 1))
    for number in range(3):
        await site.group(f"spot{number}", stock=0, priority=1)
    await site.group("steady", price=3.0)
    site.start()
    await stage.soon(lambda: site.are_running("web", 1))
    assert site.writes.count("NodeGroupIncreaseSize") == 4


async def test_what_arrived_is_kept_and_only_the_shortfall_goes_elsewhere(site, stage):
    await stage.apply(policy(), deployment("web", 20))
    await site.group("spot", stock=3)
    await site.group("steady", price=3.0)
    site.start()
    await stage.soon(lambda: site.are_running("web", 20))
    await stage.soon(lambda: [group.target for group in site.cloud.groups.values()] == [3, 2])
    assert (await site.status_of("spot"))["backoff"]["reason"] == "StockOut"


async def test_a_ghost_node_and_an_orphan_machine_are_no_capacity_and_each_is_cleared_by_id(site, stage, proxy):
    await site.policy(mode="Never")
    await site.group("a", 3, provisionTimeout="3s")
    site.start()

    async def counts_three():
        return (await site.status_of("a")).get("nodes", {}).get("ready") == 3

    await stage.soon(counts_three)
    pool = site.cloud.groups["a"]
    del pool.machines["cloud://a-1"]
    pool.target -= 1
    await site.client.patch(f"{NODES}/a-1/status", {"status": {"conditions": [ready_condition(False)]}})
    await site.client.delete(f"{NODES}/a-2")
    await stage.soon(lambda: _is_tainted(site, "a-1"))
    await site.run("web", 3, cpu=4)
    await stage.soon(lambda: site.deleted and proxy.made(steps.deletes_a_node))
    assert [call.path for call in proxy.made(steps.deletes_a_node)] == [f"{NODES}/a-1"]
    assert (site.deleted, pool.target) == (["a-2"], 3)


async def _is_tainted(site, name):
    node = await site.client.find(f"{NODES}/{name}")
    return node is None or node["spec"].get("taints")


async def test_a_healthy_group_grows_beside_dead_nodes_and_a_machine_that_will_not_go(site, stage):
    await site.policy()
    await site.group("stuck", 1)
    await site.group("down", 4, minSize=4)
    await site.group("healthy")
    site.cloud.refuse["NodeGroupDeleteNodes"] = (Code.INTERNAL, "stuck terminating")
    for number in range(6):
        await site.node(f"stranger-{number}", ready=False)
    site.start()
    await stage.soon(lambda: "NodeGroupDeleteNodes" in site.writes)
    await site.run("first", cpu=4, nodeSelector={"pool": "healthy"})

    for number in range(1, 5):
        await site.client.patch(f"{NODES}/down-{number}/status", {"status": {"conditions": [ready_condition(False)]}})
    await stage.says("ClusterUnhealthy")
    await site.run("second", cpu=4, nodeSelector={"pool": "healthy"})
    assert site.cloud.groups["healthy"].target == 2
