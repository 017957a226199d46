"""DryRun, the stop button and a rival autoscaler."""

import pytest

from tests.histories.world.referee import marks_on

HASTY = {"unneededTime": "20s", "delayAfterAdd": "0s"}
BESIDES_STATUS = ("cloud writes", "marks", "evictions", "nominations", "ghosts", "events")


def work_of_every_kind(world):
    """A pod that needs a node, nodes to remove, and an orphan machine."""
    world.group("a", nodes=4, provisionTimeout="20s")
    world.group("b", labels={"disk": "fast"})
    world.app("web", 3)
    world.app("picky", 1, nodeSelector={"disk": "fast"})
    world.api.remove("nodes", "a-4")


def writes(world):
    return {kind: world.counts[kind] for kind in BESIDES_STATUS if world.counts[kind]}


def marked(world):
    return {name: marks_on(node) for name, node in world.nodes.items() if marks_on(node)}


@pytest.mark.parametrize("by_flag", [False, True], ids=["by policy", "by flag"])
def test_a_dry_run_plans_everything_and_writes_only_our_own_status(world, by_flag):
    world.policy(scaleDown=HASTY, mode="Active" if by_flag else "DryRun")
    work_of_every_kind(world)
    world.start(dry_run=by_flag)
    world.run(300)
    assert writes(world) == {}
    assert world.condition("Active")["reason"] == "DryRun"
    assert world.status()["dryRun"]


def test_nothing_is_done_until_the_default_policy_is_applied(world):
    work_of_every_kind(world)
    world.start()
    world.run(100)
    assert writes(world) == {}
    assert world.condition("Active", "b")["reason"] == "PolicyMissing"
    world.policy()
    assert world.run_to("orders", within=0.5)


def test_a_pause_stops_everything_until_it_is_lifted(world):
    world.policy(scaleDown=HASTY)
    world.pause("all")
    work_of_every_kind(world)
    world.start()
    world.run(200)
    assert writes(world) == {}
    world.pause(None)
    world.run(120)
    assert world.pending == []
    assert {"machine a-4 is deleted", "b grows from 0 to 1"} <= {words for _, _, words in world.referee.journal}
    assert world.counts["evictions"]


def test_a_pause_of_disruption_still_lets_groups_grow(world):
    world.policy(scaleDown=HASTY)
    world.pause("disruption")
    work_of_every_kind(world)
    world.start()
    world.run(200)
    assert (world.happened("cloud writes"), world.pending, marked(world)) == (["b grow 0 1"], [], {})


def test_a_pause_that_no_watch_has_shown_yet_still_stops_an_order(world):
    world.policy()
    world.group("a")
    world.start()
    world.run(5)
    world.api.lag("nodegroups", 30)
    world.pause("all", "a")
    world.app("web", 1)
    world.run(60)
    assert world.happened("cloud writes") == []


def test_a_pause_stops_an_order_that_throttling_has_delayed(world):
    world.policy()
    pool = world.group("a")
    pool.writes = "throttled"
    world.app("web", 1)
    world.start()
    world.run(2)
    world.pause("all")
    pool.writes = None
    world.run(60)
    assert (world.happened("orders"), "order" in world.status("a")) == ([], False)


@pytest.mark.parametrize("stop", ["pause", "DryRun", "the group is deleted"])
def test_stopping_undoes_a_drain_that_has_begun(world, stop):
    world.policy(scaleDown=HASTY)
    world.group("a", nodes=3)
    world.app("web", 3)
    world.start()
    assert world.run_to("drains")
    if stop == "pause":
        world.pause("disruption", "a")
    elif stop == "DryRun":
        world.policy(mode="DryRun")
    else:
        world.delete("nodegroups", "a")
    world.run(60)
    assert (marked(world), world.counts["evictions"], len(world.nodes)) == ({}, 0, 3)


def test_a_pause_withdraws_our_nominations(world):
    world.policy()
    pool = world.group("a")
    pool.boot = None
    world.app("web", 2)
    world.start()
    world.run(2)
    pool.register(pool.alive[0])
    world.run(5)
    assert all(pod["status"].get("nominatedNodeName") == "a-1" for pod in world.pods.values())
    world.pause("all")
    world.run(2)
    assert not any(pod["status"].get("nominatedNodeName") for pod in world.pods.values())


def test_nothing_is_done_while_a_cluster_autoscaler_renews_its_lease(world):
    world.policy(scaleDown=HASTY)
    work_of_every_kind(world)
    world.renew_rival_lease()
    world.start()
    for _ in range(20):
        world.run(5)
        world.renew_rival_lease()
    assert writes(world) == {}
    assert world.condition("Active")["reason"] == "ClusterAutoscalerRunning"
    assert 15 <= world.until(lambda: world.counts["orders"]) <= 21


def test_groups_that_are_split_are_scaled_beside_a_cluster_autoscaler(world):
    world.policy(clusterAutoscaler={"groupsAreSplit": True})
    work_of_every_kind(world)
    world.renew_rival_lease()
    world.start()
    assert world.run_to("orders", within=1)


@pytest.mark.parametrize("stop", ["paused", "deleted"])
def test_no_machine_is_deleted_of_a_group_that_was_stopped_unseen(world, stop):
    world.policy(scaleDown=HASTY)
    world.group("a", nodes=1)
    world.start()
    assert world.run_to("empty removals")
    world.run(3)
    world.api.lag("nodegroups", 30)
    if stop == "paused":
        world.pause("disruption", "a")
    else:
        world.delete("nodegroups", "a")
    world.run(20)
    assert (marked(world), world.happened("cloud writes")) == ({}, [])
