"""Grows a group. The order is saved before the provider is called, and is never sent twice."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from uuid import uuid4

from nodescaler.api.nodegroup import Order
from nodescaler.cluster.group import Group, Why
from nodescaler.cluster.inventory import Inventory
from nodescaler.controller.gate import OUTDATED, Gate, GateClosed
from nodescaler.controller.link import Link
from nodescaler.kube.client import ApiError
from nodescaler.planning.repair import back_off
from nodescaler.planning.results import Action, Increase
from nodescaler.providers.protocol import AnswerLost, ProviderError, TargetMoved
from nodescaler.reporting.words import counted

LOST_SECONDS = 60.0
"""An order whose answer was lost is given up if the target does not show it for this long."""
_PURPOSES = {
    "MinSize": "to reach its minimum",
    "Headroom": "for headroom",
    "Interruption": "for a node under notice",
    "Replacement": "to replace nodes",
}
_THROTTLE_PAUSES = (1, 2, 4, 8, 15)
_AFTER_THROTTLING_SECONDS = 30.0


def new_id() -> str:
    return uuid4().hex[:12]


def _purpose(increase: Increase) -> str:
    return _PURPOSES.get(increase.trigger) or f"for {counted(len(increase.pods), 'pod')}"


class Orders:
    def __init__(self, gate: Gate, now: Callable[[], float], record: Callable[[Action], None]) -> None:
        self._gate, self._now, self._record = gate, now, record

    async def place(self, link: Link, group: Group, increase: Increase) -> Why | None:
        """None if the order was placed, or may have been."""
        size = increase.to_size - increase.from_size
        link.queue(size)
        try:
            await link.writing.acquire()
        finally:
            link.queue(-size)
        try:
            if (
                link.memory.order
                or not isinstance(link.reading, Inventory)
                or link.reading.target != increase.from_size
            ):
                return OUTDATED
            return await self._place(link, group, increase)
        finally:
            link.writing.release()

    async def _place(self, link: Link, group: Group, increase: Increase) -> Why | None:
        now, before = self._now(), link.memory.last_scale_up
        order = Order.model_validate({"id": new_id(), "from": increase.from_size, "to": increase.to_size, "time": now})
        size = order.to_size - order.from_size
        message = f"{link.name} grows from {order.from_size} to {order.to_size} {_purpose(increase)}"
        action = Action(order.id, "ScaleUp", increase.trigger, link.name, now, message, pods=increase.pods)
        try:
            self._gate.check_plan(group)
            link.remember(order=order, last_scale_up=now)
            await link.save()
            await self._send(link, group, order)
        except AnswerLost as error:
            action = replace(action, message=f"{message}, but the answer was lost: {error}")
        except (GateClosed, TargetMoved, ApiError, ProviderError) as error:
            link.remember(order=None, last_scale_up=before)
            return self._refused(link, group, action, error)
        else:
            if isinstance(link.reading, Inventory):
                link.remember(order=None)
        self._record(replace(action, nodes_change=size, cost_change=size * group.price))
        return None

    async def _send(self, link: Link, group: Group, order: Order) -> None:
        """Throttling says nothing of the stock, so the pods keep waiting for this group for a while."""
        for pause in (*_THROTTLE_PAUSES, None):
            self._gate.check_plan(group)
            try:
                await link.write("grow", lambda provider: provider.grow(order.from_size, order.to_size))
                return
            except ProviderError as error:
                if error.kind != "Throttled" or isinstance(error, AnswerLost) or pause is None:
                    raise
            await asyncio.sleep(pause)

    def _refused(self, link: Link, group: Group, action: Action, error: Exception) -> Why:
        if isinstance(error, GateClosed):
            return error.why
        if isinstance(error, TargetMoved):
            return OUTDATED
        if isinstance(error, ProviderError):
            why = Why(error.kind, str(error))
            self.fail(link, group, why, action)
            return why
        return Why("CannotSaveOrder", f"the order could not be saved in the NodeGroup's status: {error}")

    def fail(self, link: Link, group: Group, why: Why, action: Action | None = None) -> None:
        """Backs the group off, so that its pods go to the next best ones."""
        policy, last, now = group.policy.scale_up.backoff, link.memory.backoff, self._now()
        if why.reason == "Throttled":
            policy = policy.model_copy(update={"max": min(policy.max, _AFTER_THROTTLING_SECONDS)})
        link.remember(backoff=back_off(policy, last, why, now))
        if link.memory.backoff is not last and not group.held:
            action = action or Action(
                new_id(), "ScaleUp", "Delivery", link.name, now, f"{link.name} did not get its machines"
            )
            self._record(
                replace(action, outcome="Failed", cause=why.reason, message=f"{action.message}: {why.message}")
            )

    def settle(self, link: Link, group: Group) -> None:
        """Closes an order whose answer was lost, once the provider's target tells what became of it."""
        order = link.memory.order
        if order is None or link.writing.locked() or not isinstance(link.reading, Inventory):
            return
        if link.reading.target > order.from_size:
            link.remember(order=None)
        elif link.read_at > order.time + LOST_SECONDS and link.read_at > link.written_at + LOST_SECONDS / 2:
            link.remember(order=None)
            if order.time >= link.opened_at:  # else it was our own restart that lost it
                self.fail(link, group, Why("AnswerLost", f"the target never showed the order for {order.to_size}"))
