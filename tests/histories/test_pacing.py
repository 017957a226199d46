"""A lone pod waits for no batch, and a crowd is bought for together."""

import pytest


@pytest.fixture
def market(world):
    """One large node is far cheaper than eight small ones."""
    world.policy(scaleDown={"mode": "Never"})
    world.group("small", cpu=1, price=1)
    world.group("large", cpu=8, price=4)
    world.start()
    world.run(7)
    return world


def test_a_lone_pod_is_ordered_for_at_once(market):
    market.pod("lone")
    assert market.run_to("orders", within=0.1)
    assert market.happened("orders") == ["small grows from 0 to 1"]


def test_a_burst_is_bought_for_in_one_order(market):
    market.app("web", 32)
    market.until(lambda: not market.pending, within=6)
    assert market.happened("orders") == ["large grows from 0 to 4"]


@pytest.mark.parametrize("gap", [0.02, 0.1, 0.25, 0.5])
def test_a_trickle_is_not_bought_one_node_at_a_time(market, gap):
    for number in range(9):
        market.pod(f"pod-{number}")
        market.run(gap)
    market.until(lambda: not market.pending, within=8)
    pools = market.cloud.pools
    assert pools["large"].target == 1
    assert pools["small"].target <= 2


def test_a_stream_that_never_ends_does_not_hold_back_its_first_pods(market):
    for number in range(70):
        market.pod(f"pod-{number}")
        market.run(0.1)
    assert market.cloud.pools["large"].target >= 5


def test_a_quiet_cluster_costs_one_write_a_minute(market):
    market.app("web", 8)
    market.run(120)
    before = market.counts.copy()
    market.run(600)
    assert (market.counts - before).keys() == {"status writes"}
    assert (market.counts - before)["status writes"] <= 11
