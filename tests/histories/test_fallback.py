"""When a group does not deliver, its pods go elsewhere."""

from itertools import pairwise

import pytest

from nodescaler.api import duration
from tests.histories.world.cloud import SHORTAGES

KEEP = {"mode": "Never"}


def ordered_from(world):
    return [words.split()[0] for words in world.happened("orders")]


@pytest.mark.parametrize("shortage", ["unfilled", "failed", "refused"])
def test_pods_go_to_the_next_group_as_soon_as_the_cloud_tells_of_a_stock_out(world, shortage):
    world.policy(scaleDown=KEEP)
    spot = world.group("spot")
    spot.stock, spot.shortage = 0, shortage
    world.group("steady", price=3)
    world.start()
    world.run(2)
    world.app("web", 8)
    assert world.until(lambda: world.cloud.pools["steady"].target == 2) < 2.5
    world.until(lambda: not world.pending, within=10)
    assert (spot.target, world.status("spot")["backoff"]["reason"]) == (0, "StockOut")


@pytest.mark.parametrize("shortage", SHORTAGES[:3])
def test_what_arrived_is_kept_and_only_the_shortfall_goes_elsewhere(world, shortage):
    world.policy(scaleDown=KEEP)
    spot = world.group("spot", provisionTimeout="60s")
    spot.stock, spot.shortage = 5, shortage
    steady = world.group("steady", price=3)
    world.app("web", 40)
    world.start()
    world.until(lambda: not world.pending, within=75 if shortage == "silent" else 15)
    world.run(120)
    assert (spot.target, len(spot.alive), steady.target) == (5, 5, 5)
    assert world.happened("deletions") == []


@pytest.mark.parametrize("cpus", [(4, 4, 4), (4, 2, 8)], ids=["alike", "unlike"])
def test_every_other_group_is_tried_before_one_that_timed_out_is_tried_again(world, cpus):
    world.policy(scaleDown=KEEP, scaleUp={"backoff": {"initial": "5m"}})
    for number, cpu in enumerate(cpus):
        name = f"spot{number}"
        pool = world.group(name, price=1 + number / 10, priority=1, provisionTimeout="5m")
        world.edit(name, template={"allocatable": {"cpu": str(cpu)}})
        pool.stock, pool.shortage = 0, "silent"
    world.group("steady", price=3)
    world.app("web", 1)
    world.start()
    world.until(lambda: not world.pending, within=3 * 300 + 30, every=5)
    assert len(set(ordered_from(world))) == len(ordered_from(world))
    assert ordered_from(world)[-1] == "steady"


def test_an_error_that_nobody_recognises_also_leads_to_the_next_group(world):
    world.policy(scaleDown=KEEP)
    world.group("a").writes = "broken"
    world.group("b", price=3)
    world.app("web", 1)
    world.start()
    assert world.until(lambda: not world.pending) < 7
    assert world.happened("cloud writes") == ["a grow 0 1 (broken)", "b grow 0 1"]


def test_a_throttled_group_keeps_its_pods_and_is_not_backed_off(world):
    world.policy(scaleDown=KEEP)
    pool = world.group("a")
    pool.writes = "throttled"
    world.group("b", price=3)
    world.app("web", 1)
    world.start()
    world.run(10)
    pool.writes = None
    world.until(lambda: not world.pending, within=15)
    assert ordered_from(world) == ["a"]
    assert "backoff" not in world.status("a")


def test_lasting_throttling_costs_a_short_pause_and_does_not_shorten_that_of_a_stock_out(world):
    world.policy(scaleDown=KEEP)
    pool = world.group("a")
    pool.writes = "throttled"
    world.app("web", 1)
    world.start()
    world.until(lambda: "backoff" in world.status("a"), within=40)
    assert (world.status("a")["backoff"]["reason"], world.status("a")["backoff"]["duration"]) == ("Throttled", "30s")

    pool.writes, pool.stock = None, 0
    world.until(lambda: world.status("a")["backoff"]["reason"] == "StockOut", within=40)
    assert duration.seconds(world.status("a")["backoff"]["duration"]) == 300


@pytest.mark.parametrize("restarts", [False, True], ids=["one operator", "a restart in each pause"])
def test_the_pause_after_a_failure_doubles_up_to_its_cap(world, restarts):
    world.policy(scaleDown=KEEP, scaleUp={"backoff": {"initial": "30s", "max": "200s"}})
    world.group("a").stock = 0
    world.app("web", 1)
    world.start()
    times = []
    for _ in range(6):
        assert world.run_to("orders", within=220)
        times.append(world.time)
        world.run(10)
        if restarts:
            world.start()
    pauses = [later - earlier for earlier, later in pairwise(times)]
    assert pauses == pytest.approx([33, 63, 123, 203, 203], abs=4)


@pytest.mark.parametrize(
    "trouble", ["reads hang", "writes hang", "deletes fail", "nodes are down", "strangers are down"]
)
def test_one_stuck_group_stops_no_other(world, trouble):
    world.policy(scaleDown=KEEP)
    stuck = world.group("a", nodes=5, labels={"team": "a"}, provisionTimeout="20s")
    world.group("b", labels={"team": "b"})
    world.start()
    world.run(2)
    if trouble == "reads hang":
        stuck.reads = "hangs"
    elif trouble == "writes hang":
        stuck.writes = "hangs"
    elif trouble == "deletes fail":
        stuck.writes = "broken"
        world.api.remove("nodes", "a-1")
    elif trouble == "nodes are down":
        for vm in stuck.alive:
            stuck.set_ready(vm, False)
    else:
        for number in range(6):
            world.stranger(f"stranger-{number}", ready=False)
    world.app("theirs", 6, cpu="4", nodeSelector={"team": "a"})
    world.run(45)

    world.app("web", 1, nodeSelector={"team": "b"})
    assert world.until(lambda: world.cloud.pools["b"].target == 1, every=0.05) < 0.5
