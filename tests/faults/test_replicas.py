"""Two replicas, each behind a proxy of its own."""

import json
from datetime import datetime

from tests.faults import steps
from tests.faults.stage import STATUS
from tests.support.objects import deployment


async def two_replicas(stage, proxy):
    await stage.set_up()
    leader = stage.start(proxy)
    await stage.says("Active")
    other_proxy = await stage.new_proxy()
    return leader, await stage.start(other_proxy).ready(), other_proxy


async def test_a_standby_writes_nothing_until_sigterm_hands_it_the_lease(stage, proxy):
    leader, standby, standbys = await two_replicas(stage, proxy)
    await stage.apply(deployment("web", 1, cpu=3))
    await stage.runs("web", 1)
    assert [call for call in standbys.calls if call.is_write] == []

    assert await leader.terminate() == 0
    assert '"holderIdentity":""' in proxy.made(lambda call: call.is_write)[-1].body
    await stage.apply(deployment("web", 2, cpu=3))
    await stage.runs("web", 2)
    assert len(stage.bought) == 2
    assert await standby.terminate() == 0
    assert not (await stage.client.get(STATUS))["metadata"].get("finalizers")


async def test_kopf_writes_only_on_our_own_status_object(stage, proxy):
    await stage.set_up(deployment("web", 1))
    stage.start(proxy)
    await stage.runs("web", 1)
    await stage.soon(lambda: proxy.made(lambda call: "finalizers" in call.body))
    writes = [call for call in proxy.calls if call.is_write]
    ours = {call.path for call in writes if "nodescaler.dev/v1" in call.path and not call.path.endswith("/status")}
    assert ours == {STATUS, STATUS.removesuffix("/cluster")}
    assert {call.path for call in writes if "finalizers" in call.body or "kopf" in call.body} == {STATUS}


async def test_a_frozen_leader_is_replaced_within_20_seconds_and_on_waking_ends_with_its_drain_untouched(stage, proxy):
    leader, _, standbys = await two_replicas(stage, proxy)
    await stage.fill_two_nodes()
    proxy.after = lambda call: leader.freeze() if steps.cordons(call) else None
    await stage.remove("filler")
    await stage.soon(lambda: standbys.made(lambda call: call.is_write))
    taken = (await stage.client.get(stage.lease))["spec"]["acquireTime"]
    renewed = json.loads(proxy.made(lambda call: call.is_write and call.is_election)[-1].body)["spec"]["renewTime"]
    assert 15 <= (datetime.fromisoformat(taken) - datetime.fromisoformat(renewed)).total_seconds() <= 20

    proxy.calls.clear()
    leader.wake()
    assert await leader.ended() == 1
    assert "the Lease was not renewed" in leader.log
    # A status or an event may have been on its way when it froze.
    assert [call for call in proxy.calls if call.is_write and not call.path.endswith(("/status", "/events"))] == []
    await stage.rests_on("general")
    await stage.runs("web", 2)
