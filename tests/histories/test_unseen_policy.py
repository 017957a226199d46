import pytest

from tests.histories.machine import QUICK_POLICY

CHANGES = {
    "a paused policy": lambda world: world.pause("all"),
    "a dry run": lambda world: world.policy(mode="DryRun"),
    "a deleted policy": lambda world: world.delete("autoscalerpolicies", "default"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_machine_is_deleted_under_a_policy_that_was_stopped_unseen(world, change):
    world.policy(**QUICK_POLICY)
    world.group("a", nodes=1)
    world.start()
    world.until(lambda: world.nodes["a-1"]["spec"].get("unschedulable"))
    world.api.lag("autoscalerpolicies", 300)
    CHANGES[change](world)
    world.run(20)
    assert not world.counts["deletions"]
    assert not world.nodes["a-1"]["spec"].get("unschedulable")
