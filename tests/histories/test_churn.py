"""Constant load ends in no evictions, wherever the scheduler puts the pods that were moved."""

from tests.histories.machine import QUICK_POLICY
from tests.histories.rest import come_to_rest
from tests.support import objects


def test_a_drain_whose_pods_would_land_on_the_headroom_is_not_repeated_for_ever(world):
    world.policy(**QUICK_POLICY, headroom=[{"pods": 1, "requests": {"cpu": 1}}])
    world.group("large", cpu=8, nodes=1, minSize=1, maxSize=1)
    world.app("full", 1, cpu="7200m")
    world.run(1)
    world.group("small", cpu=2, nodes=1)
    world.app("web", 1, cpu="900m")
    world.app("apart", 1, cpu="400m", affinity=objects.affinity("apart"))
    world.start()
    come_to_rest(world, patience=120)
    assert world.counts["evictions"] <= 2
