"""Evicts the pods of all draining nodes in one order, in batches that are rehearsed first."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog

from nodescaler.cluster.group import Why
from nodescaler.cluster.kinds import PODS, Kind
from nodescaler.cluster.pod import Owner, Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.controller.context import Context
from nodescaler.controller.gate import GateClosed
from nodescaler.controller.quarantine import bug
from nodescaler.kube.client import ApiError
from nodescaler.planning.results import Health, Stay
from nodescaler.planning.scale_down import Memory
from nodescaler.planning.scale_down.batches import Batch, could_return, next_batch
from nodescaler.planning.scale_down.candidates import Judge, why_stopped
from nodescaler.planning.scale_down.rules import Facts, judge
from nodescaler.planning.scale_down.steps import Run, Steps
from nodescaler.planning.situation import Situation

log = structlog.get_logger()
T = TypeVar("T")
Forecast = Callable[[], tuple[Situation, Health, Snapshot]]
RETRY_SECONDS = 5.0
_POLL_SECONDS = 0.1
_SUCCESSOR_SECONDS = 3.0
_PODS_PER_BATCH = 1000
_RESTS_PER_SECOND = 30_000
"""A batch looks at every pod of the cluster, so a large one rests for longer between two."""
_FINAL_REFUSALS = (400, 403, 422)


class Stopped(Exception):
    """Ends a drain. A failure, unlike a change of plan, also sets off the group's cool-down."""

    def __init__(self, why: Why | Stay, failed: bool = False) -> None:
        self.stay, self.failed = Stay(why) if isinstance(why, Why) else why, failed
        super().__init__(self.stay.why.message)


@dataclass(eq=False)
class Exodus:
    """The evictions from one node."""

    node: str
    group: str
    expected: set[str] | None
    """The UIDs of the pods that the decision was made for. None until a resumed drain has read them."""
    evicted: dict[str, Pod] = field(default_factory=dict)
    progress_at: float = 0.0
    served_at: float = 0.0
    retry_at: float = 0.0
    refusal: Stay | None = None
    is_over: bool = False
    stopped: Stopped | None = None

    def sort(self, pods: Collection[Pod], facts: Facts) -> tuple[list[Pod], list[Pod]]:
        """The pods still to evict, and those still stopping. Raises if any keeps the node."""
        due, stopping = [], []
        for pod in pods:
            verdict = judge(pod, facts)
            if verdict.action == "skip":
                continue
            if verdict.reason == "Terminating" or pod.uid in self.evicted:
                stopping.append(pod)
            elif self._has_returned(pod):
                continue
            elif verdict.action != "move" and verdict.reason != "NotEnoughPdb":
                raise Stopped(Stay(Why(verdict.reason, verdict.message(pod)), verdict.blocker(pod)))
            elif self.expected is not None and pod.uid not in self.expected:
                raise Stopped(Why("PodArrived", f"pod {pod.key} arrived after the decision"))
            else:
                due.append(pod)
        return due, stopping

    def _has_returned(self, pod: Pod) -> bool:
        """A pod that tolerates the drain's taint is evicted once, and not again if its successor comes back."""
        is_new = self.expected is not None and pod.uid not in self.expected
        return is_new and could_return(pod) and any(pod.owner == gone.owner for gone in self.evicted.values())


async def evict(context: Context, exodus: Exodus, pod: Pod) -> bool:
    """False if it was refused for now."""
    context.gate.check(exodus.group, disruptive=True)
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    try:
        await context.client.create(f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction", body)
    except ApiError as error:
        if error.status == 404:
            return True
        exodus.refusal = Stay(Why("EvictionRefused", f"pod {pod.key} was not evicted: {error}"), f"pod/{pod.key}")
        if error.status in _FINAL_REFUSALS and "NamespaceTerminating" not in error.causes:
            raise Stopped(exodus.refusal, failed=True) from error
        exodus.retry_at = context.now() + min(error.retry_after or RETRY_SECONDS, 2 * RETRY_SECONDS)
        return False
    exodus.evicted[pod.uid], exodus.progress_at, exodus.refusal = pod, context.now(), None
    return True


async def in_slices(steps: Steps[T]) -> T:
    """Everything else that is ready runs between two slices."""
    for _ in (run := Run(steps)):
        for _ in range(4):  # an answer on a socket takes several turns of the loop to reach its task
            await asyncio.sleep(0)
    return run.result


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
                exodus.stopped, exodus.is_over = Stopped(bug("planning its evictions", error), failed=True), True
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
                exodus.stopped, exodus.is_over = stopped, True
        if not draining:
            return []
        steps = next_batch(situation, after, draining, self._retiring, self._last.order, self._memory.turns)
        self._last = batch = await in_slices(steps)
        for name, stay in batch.hopeless.items():
            by_node[name].stopped, by_node[name].is_over = Stopped(stay), True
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
            exodus.stopped, exodus.is_over = Stopped(closed.why), True
        except Stopped as stopped:
            exodus.stopped, exodus.is_over = stopped, True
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
