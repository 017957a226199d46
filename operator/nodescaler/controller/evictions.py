"""Evicts the pods of all draining nodes in one order, in batches that are rehearsed first."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import structlog

from nodescaler.cluster.group import Why
from nodescaler.cluster.kinds import PODS, Kind
from nodescaler.cluster.pod import Owner, Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.controller.context import Context
from nodescaler.controller.exodus import RETRY_SECONDS, Exodus, Stopped, evict
from nodescaler.controller.gate import GateClosed
from nodescaler.controller.quarantine import bug
from nodescaler.controller.slices import in_slices
from nodescaler.planning.results import Health, Stay
from nodescaler.planning.scale_down import Memory
from nodescaler.planning.scale_down.batches import Batch, next_batch
from nodescaler.planning.scale_down.candidates import Judge
from nodescaler.planning.scale_down.keeping import why_stopped
from nodescaler.planning.situation import Situation

log = structlog.get_logger()
Forecast = Callable[[], tuple[Situation, Health, Snapshot]]
_POLL_SECONDS = 0.1
_SUCCESSOR_SECONDS = 3.0
_PODS_PER_BATCH = 1000
_RESTS_PER_SECOND = 30_000
"""A batch looks at every pod of the cluster, so a large one rests for longer between two."""


class Evictions:
    def __init__(self, context: Context, forecast: Forecast, retiring: Collection[str], memory: Memory) -> None:
        self._context, self._forecast, self._retiring, self._memory = context, forecast, retiring, memory
        self._under_way: list[Exodus] = []
        self._last = Batch()
        self._joined = asyncio.Event()
        self._unbound = Counter[Owner | None]()
        context.mirror.cluster.listeners.append(self._notice)

    def join(self, exodus: Exodus) -> None:
        """It is over once its pods are gone, or it has been stopped."""
        exodus.progress_at = self._context.now()
        self._under_way.append(exodus)
        self._joined.set()

    async def run(self) -> None:
        cluster, now = self._context.mirror.cluster, self._context.now
        while True:
            self._under_way = [each for each in self._under_way if not each.is_over]
            if not self._under_way:
                self._joined.clear()
                await self._joined.wait()
                await asyncio.sleep(5 * _POLL_SECONDS)  # drains that began together join together
            self._joined.clear()
            version, retry_at = cluster.version, now() + RETRY_SECONDS
            if evicted := await self._try_a_batch():
                await self._await_successors(evicted)
            await asyncio.sleep(len(cluster.pods) / _RESTS_PER_SECOND + (0 if evicted else 3 * _POLL_SECONDS))
            while version == cluster.version and now() < retry_at and not self._joined.is_set():
                await asyncio.sleep(5 * _POLL_SECONDS)

    async def _try_a_batch(self) -> list[Pod]:
        try:
            return await self._evict_a_batch()
        except Exception as error:
            log.exception("a batch of evictions failed")
            for exodus in self._under_way:
                exodus.end(Stopped(bug("planning its evictions", error), failed=True))
            return []

    async def _evict_a_batch(self) -> list[Pod]:
        situation, health, after = self._forecast()
        by_node = {each.node: each for each in self._under_way if not each.is_over}
        draining, pods, judging = {}, 0, Judge(situation)
        for exodus in sorted(by_node.values(), key=lambda each: each.served_at):
            try:
                due = self._still_to_go(exodus, situation, health, judging) if pods < _PODS_PER_BATCH else []
                if due and situation.now >= exodus.retry_at:
                    draining[exodus.node], exodus.served_at, pods = due, situation.now, pods + len(due)
            except Stopped as stopped:
                exodus.end(stopped)
        if not draining:
            return []
        steps = next_batch(situation, after, draining, self._retiring, self._last.order, self._memory.turns)
        self._last = batch = await in_slices(steps)
        for name, stay in batch.hopeless.items():
            by_node[name].end(Stopped(stay))
        if batch.hopeless:  # the batch counts on these nodes, which are still cordoned
            await asyncio.sleep(1.0)
            return []
        return [pod for pod in batch.evictions if await self._evict(by_node[pod.node], pod)]

    def _still_to_go(self, exodus: Exodus, situation: Situation, health: Health, judging: Judge) -> list[Pod]:
        group, member = situation.managed.get(exodus.node) or (None, None)
        if group is None or member is None or member.node is None:
            raise Stopped(Why("NotAutoscaled", "it is no longer a node of its group"))
        due, stopping = exodus.sort(situation.snapshot.pods_on(exodus.node), judging.facts(group))
        if stay := why_stopped(group, member.node, health, situation.snapshot.tables, has_pods=bool(due)):
            raise Stopped(stay)
        exodus.is_over = not due and not stopping
        if stopping:
            exodus.progress_at = situation.now
        elif situation.now > exodus.progress_at + group.policy.scale_down.eviction_timeout:
            for pod in due:
                if budget := judging.budgets.lacking(pod):
                    message = f"the PodDisruptionBudget {budget.key} did not let pod {pod.key} go in time"
                    raise Stopped(Stay(Why("NotEnoughPdb", message), f"pdb/{budget.key}"), failed=True)
            if exodus.refusal:
                raise Stopped(exodus.refusal, failed=True)
        return due

    async def _evict(self, exodus: Exodus, pod: Pod) -> bool:
        if exodus.is_over or self._context.now() < exodus.retry_at:
            return False
        try:
            self._unbound[pod.owner] += 1
            if await evict(self._context, exodus, pod):
                return True
        except GateClosed as closed:
            exodus.end(Stopped(closed.why))
        except Stopped as stopped:
            exodus.end(stopped)
        self._unbound[pod.owner] -= 1
        return False

    async def _await_successors(self, evicted: list[Pod]) -> None:
        """The next batch must see where they landed."""
        deadline = self._context.now() + _SUCCESSOR_SECONDS + len(evicted) * _POLL_SECONDS
        prompt = {pod.owner for pod in evicted if pod.owner and pod.owner.kind != "StatefulSet"}
        while self._context.now() < deadline and any(self._unbound[owner] > 0 for owner in prompt):
            await asyncio.sleep(_POLL_SECONDS)
        self._unbound.clear()

    def _notice(self, kind: Kind, old: Any, new: Any) -> None:
        if self._unbound and kind is PODS and new and new.node and not (old and old.node):
            self._unbound[new.owner] -= 1
