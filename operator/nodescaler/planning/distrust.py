"""The scheduler may refuse a pod by a rule that we cannot see. Then say so, and after a while try one node, once."""

from nodescaler.cluster.group import Why
from nodescaler.cluster.pod import Pod
from nodescaler.planning.draft import Draft
from nodescaler.planning.results import Stuck
from nodescaler.planning.seating import identity
from nodescaler.planning.turns import KeyedKinds
from nodescaler.scheduling import fit

_SHOW_REFUSAL_SECONDS = 30.0


def believe_the_scheduler(draft: Draft, kinds: KeyedKinds) -> list[Stuck]:
    seating, now = draft.seating, draft.situation.now
    patience = draft.situation.policy.scale_up.distrust_after
    seated = {key: pods for key, kind in kinds.items() if (pods := _expected_to_land(draft, kind))}
    # The clock runs for one pod: a kind that always has some pod about to be bound is not being refused.
    watched = {key: (key, identity(min(pods, key=lambda pod: (pod.created, pod.name)))) for key, pods in seated.items()}
    seating.refused = {each: seating.refused.get(each, now) for each in watched.values()}
    seating.tried &= kinds.keys()
    waited = {key: now - seating.refused[each] for key, each in watched.items()}
    due = [key for key in seated if waited[key] >= patience and key not in seating.tried]
    if due and now >= seating.tried_at + patience:
        key = max(due, key=waited.__getitem__)
        pod = seated[key][0]
        fit.forget(draft.snapshot, pod, draft.snapshot.rows[draft.seats.pop(pod)])
        if draft.buy([pod], "PendingPods"):
            draft.seat([[pod]])
        elif not draft.planned[draft.seats[pod]].held:
            seating.tried.add(key)
            seating.tried_at = now
    return [
        Stuck(tuple(pods), Why("SchedulerDisagrees", f"it seems to fit a node, but the scheduler says: {said.message}"))
        for key, pods in seated.items()
        if waited[key] >= min(patience, _SHOW_REFUSAL_SECONDS) and (said := pods[0].waiting)
    ]


def _expected_to_land(draft: Draft, kind: list[Pod]) -> list[Pod]:
    """Those seated on ready nodes. Pods that spread may have to wait for their twins' nodes."""
    seated = [pod for pod in kind if pod in draft.seats]
    ready = [pod for pod in seated if draft.seat_of(draft.seats[pod]).state == "ready"]
    return [] if kind[0].shape.spread and len(ready) < len(seated) else ready
