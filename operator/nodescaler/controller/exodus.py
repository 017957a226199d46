"""The evictions from one node: which pods are still to go, and how each is asked to."""

from collections.abc import Collection
from dataclasses import dataclass, field

from nodescaler.cluster.group import Why
from nodescaler.cluster.pod import Pod
from nodescaler.controller.context import Context
from nodescaler.kube.client import ApiError
from nodescaler.planning.results import Stay
from nodescaler.planning.scale_down.batches import could_return
from nodescaler.planning.scale_down.rules import Facts, judge

RETRY_SECONDS = 5.0
_FINAL_REFUSALS = (400, 403, 422)


class Stopped(Exception):
    """Ends a drain. A failure, unlike a change of plan, also sets off the group's cool-down."""

    def __init__(self, why: Why | Stay, failed: bool = False) -> None:
        self.stay, self.failed = Stay(why) if isinstance(why, Why) else why, failed
        super().__init__(self.stay.why.message)


@dataclass(eq=False)
class Exodus:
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

    def end(self, stopped: Stopped) -> None:
        self.stopped, self.is_over = stopped, True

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
