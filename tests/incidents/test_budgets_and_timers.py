"""Ways in which autoscalers have kept nodes that could go, or drained the same node for ever."""

import json
import time

import pytest

from nodescaler.api.base import path, timestamp
from nodescaler.cluster.group import DISRUPTION
from nodescaler.kube.client import ApiError
from tests.faults import steps
from tests.faults.stage import STATUS
from tests.incidents.site import NODES, PODS
from tests.support.looking import pods
from tests.support.objects import deployment, disruption_budget, size


async def test_pods_under_one_budget_go_in_turn_however_long_they_take(site, stage):
    await site.policy(evictionTimeout="1s")
    await site.group("a", 1)
    await site.run("web", 2)
    await stage.apply(disruption_budget("web", maxUnavailable=1))
    await site.node("spare")
    site.slow_to_stop.add("web")
    site.slow_to_start.add("web")
    site.start()
    await stage.soon(lambda: site.evicted)
    await site.lets_time_pass()
    assert (site.evicted, (await site.mark("a-1"))["step"]) == (["web"], "Draining")

    site.slow_to_start.clear()
    await stage.soon(lambda: site.evicted == ["web", "web"])
    site.slow_to_stop.clear()
    await stage.soon(lambda: site.deleted == ["a-1"])
    assert "lastScaleDownFailure" not in await site.status_of("a")


async def test_a_crash_looping_pod_is_evicted_only_where_its_budget_always_allows_that(site, stage):
    await site.policy()
    await site.group("a", 2)
    site.never_ready = {"lenient", "strict"}
    await site.run("lenient", on="a-1")
    await site.run("strict", on="a-2")
    lenient = disruption_budget("lenient", minAvailable=1, unhealthyPodEvictionPolicy="AlwaysAllow")
    await stage.apply(lenient, disruption_budget("strict", minAvailable=1))
    site.start()
    await stage.soon(lambda: site.deleted)
    await stage.says("NotEnoughPdb", "default/strict")
    assert (site.deleted, [call.path for call in site.proxy.calls if "/strict-" in call.path]) == (["a-1"], [])


async def test_a_pod_under_two_budgets_is_reported_before_anything_is_evicted(site, stage, proxy):
    await site.policy()
    await site.group("a", 1)
    await site.run("web")
    await site.run("other")
    await stage.apply(*(disruption_budget("web", name, maxUnavailable=1) for name in ("first", "second")))
    await site.node("spare")
    site.start()
    await stage.says("MultiplePdbs", "default/first", "default/second")
    await site.lets_time_pass()
    assert not [call for call in proxy.calls if steps.evicts(call) or steps.cordons(call)]

    name = (await pods(site.client, "web"))[0]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    with pytest.raises(ApiError, match="more than one PodDisruptionBudget"):
        await site.client.create(f"{PODS}/{name}/eviction", eviction)


async def test_a_pod_that_was_shrunk_in_place_moves_only_to_room_for_its_first_size(site, stage):
    await site.policy()
    await site.group("a", 1)
    await site.run("java", cpu=3)
    name = (await pods(site.client, "java"))[0]["metadata"]["name"]
    shrunk = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "500m"}}}]}}
    await site.client.patch(f"{PODS}/{name}/resize", shrunk, "strategic")
    await site.node("narrow", allocatable=size(1))
    site.start()
    await stage.says("NoPlaceToMovePods")
    await site.lets_time_pass()
    assert not site.evicted

    await site.node("wide")
    await stage.soon(lambda: site.deleted == ["a-1"])


async def test_a_group_that_has_just_grown_holds_back_no_other(site, stage):
    await site.policy(delayAfterAdd="10m")
    await site.group("idle", 3)
    await site.group("busy", 1)
    long_ago = {"status": {"lastScaleUp": timestamp(time.time() - 3600)}}
    for name in ("idle", "busy"):
        await site.client.patch(path("nodegroups", name) + "/status", long_ago)
    await stage.apply(deployment("train", 2, cpu=4, nodeSelector={"pool": "busy"}))
    site.start()
    await stage.soon(lambda: site.are_running("train", 2))
    await stage.remove("train")
    await stage.soon(lambda: len(site.deleted) >= 3)
    await stage.says("InCooldown")
    assert site.deleted == ["idle-1", "idle-2", "idle-3"]


@pytest.mark.parametrize("outage", [0, 3600])
async def test_a_timer_outlives_a_restart_but_an_outage_is_no_idle_time(site, stage, outage):
    await site.policy(unneededTime="10m")
    await site.group("a", 1)
    operator = site.start()
    mark = await stage.soon(lambda: site.mark("a-1"))
    await stage.says("heartbeat")
    await operator.terminate()

    restarted = time.time()
    earlier = json.dumps(mark | {"since": restarted - outage - 598})
    await site.client.patch(f"{NODES}/a-1", {"metadata": {"annotations": {DISRUPTION: earlier}}})
    await site.client.patch(f"{STATUS}/status", {"status": {"heartbeat": timestamp(restarted - outage)}})
    site.start()

    async def has_started_afresh():
        return (await site.mark("a-1"))["since"] >= restarted

    await stage.soon(has_started_afresh if outage else lambda: site.deleted)
    assert site.deleted == ([] if outage else ["a-1"])


async def test_the_next_operator_undoes_its_own_cordon_and_not_a_persons(site, stage, proxy):
    await site.policy(maxDrains="2")
    await site.group("a", 2)
    await site.run("web", on="a-1")
    await site.run("api", on="a-2")
    await site.node("spare")
    await stage.kubectl("cordon", "a-2")
    proxy.before = lambda call: 429 if steps.evicts(call) else None
    operator = site.start()
    await stage.soon(lambda: len(proxy.made(steps.cordons)) == 2)
    operator.kill()
    await site.client.delete(stage.lease)
    await site.client.delete(f"{NODES}/spare")
    await site.policy(mode="Empty")
    site.start()

    async def are_released():
        return not await site.mark("a-1") and not await site.mark("a-2")

    await stage.soon(are_released)
    specs = [(await site.client.get(f"{NODES}/{name}"))["spec"] for name in ("a-1", "a-2")]
    assert [spec.get("unschedulable", False) for spec in specs] == [False, True]
    assert "ClusterAutoscaler" not in json.dumps(specs)
