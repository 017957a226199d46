"""kill -9 after each write: the API server has made it, and the operator never hears so."""

from tests.faults import steps
from tests.faults.stage import PATIENCE
from tests.support.objects import deployment, group, size


async def kill_after_each(stage, proxy, operator, cause, *writes):
    """Each operator dies of the next of these writes, which `cause` sets off. The last one lives."""
    for write in writes:

        def kill(call, write=write, victim=operator):
            if call.status < 300 and write(call):
                victim.kill()

        proxy.after = kill
        cause = cause and await cause
        assert await operator.ended(PATIENCE) == -9, write.__name__
        await stage.client.delete(stage.lease)  # as if it had run out
        operator = stage.start(proxy)
    await operator.ready()


async def test_a_scale_up_that_is_killed_at_each_step_buys_its_machines_once(stage, proxy):
    await stage.set_up()
    writes = steps.saves_an_order, steps.buys_a_machine, steps.closes_an_order
    await kill_after_each(stage, proxy, stage.start(proxy), stage.apply(deployment("web", 2, cpu=3)), *writes)
    await stage.runs("web", 2)
    await stage.rests_on("general", "general")
    assert len(stage.bought) == 2


async def test_a_drain_that_is_killed_at_each_step_moves_one_pod_and_removes_one_node(stage, proxy):
    await stage.set_up()
    operator = stage.start(proxy)
    await stage.fill_two_nodes()
    writes = steps.marks_as_unneeded, steps.cordons, steps.evicts, steps.deletes_a_machine, steps.deletes_a_node
    await kill_after_each(stage, proxy, operator, stage.remove("filler"), *writes)
    await stage.rests_on("general")
    await stage.runs("web", 2)
    assert (len(stage.bought), len(proxy.made(steps.evicts))) == (2, 1)


async def test_a_replacement_that_is_killed_at_each_step_buys_one_node_and_drains_only_once_it_is_there(stage, proxy):
    await stage.set_up(deployment("web", 1))
    operator = stage.start(proxy)
    await stage.runs("web", 1)
    purchase = steps.marks_as_replaced, steps.saves_an_order, steps.buys_a_machine, steps.registers_a_node
    drain = steps.cordons, steps.evicts, steps.deletes_a_machine
    await kill_after_each(stage, proxy, operator, stage.apply(group("small", size(2), price=0.4)), *purchase, *drain)
    await stage.rests_on("small")
    await stage.runs("web", 1)
    (eviction,), (_, arrival) = proxy.made(steps.evicts), proxy.made(steps.registers_a_node)
    assert proxy.calls.index(arrival) < proxy.calls.index(eviction)
    assert len(stage.bought) == 2
