"""Removals in flight. Their pods have the first claim on the free room."""

from collections import Counter
from dataclasses import dataclass, field

from nodescaler.cluster.group import ARRIVING, Group, Member, State, Why
from nodescaler.planning.results import Stay
from nodescaler.planning.scale_down.candidates import Candidate
from nodescaler.planning.scale_down.marks import Mark, Purchase
from nodescaler.planning.scale_down.rehearsal import Steps
from nodescaler.planning.scale_down.rotation import drift
from nodescaler.planning.scale_down.search import Search

_REPLACEMENT = Why("Replacement", "it was bought to take the pods of nodes that are leaving")


@dataclass
class Underway:
    draining: dict[Candidate, Mark] = field(default_factory=dict)
    replacing: dict[Candidate, Mark] = field(default_factory=dict)
    """Replacements have been ordered for these."""
    ready: list[Candidate] = field(default_factory=list)
    """Those of them that can be drained."""
    leaving: dict[str, Why] = field(default_factory=dict)
    abandoned: dict[str, Why] = field(default_factory=dict)


def reseat(search: Search, underway: Underway) -> Steps[None]:
    rehearsal = search.rehearsal
    rehearsal.set_open((each.row for each in (*underway.draining, *underway.replacing)), False)
    for candidate, mark in underway.draining.items():
        underway.leaving[candidate.name] = Why("Draining", f"it is being drained ({mark.reason})")
        search.above_minimum[candidate.group.name] -= 1
        rehearsal.vacate(candidate.row, search.passengers(candidate), keep_apart=False)
        for pod in candidate.evictions:
            search.judge.budgets.claim(pod)
        yield
    by_purchase: dict[tuple[float, str], tuple[Purchase, list[Candidate]]] = {}
    for candidate, mark in underway.replacing.items():
        purchase = mark.purchase or Purchase({}, 0.0, 0.0)
        by_purchase.setdefault((purchase.time, str(purchase.buys)), (purchase, []))[1].append(candidate)
    for purchase, nodes in by_purchase.values():
        yield from _follow(search, underway, purchase, nodes)
    rehearsal.commit()


def _follow(search: Search, underway: Underway, purchase: Purchase, nodes: list[Candidate]) -> Steps[None]:
    groups = [group for name in purchase.buys if (group := search.situation.groups.get(name))]
    came = Counter(
        {group.name: len(_note_arrivals(search, group, purchase, underway.replacing[nodes[0]])) for group in groups}
    )
    deadline = purchase.time + max((group.resource.spec.provision_timeout for group in groups), default=0)
    coming = {g.name: min(purchase.buys[g.name], len(g.having(*ARRIVING))) for g in groups if g.having(*ARRIVING)}
    if coming and search.situation.now < deadline:
        search.look_again(deadline)
        yield from search.swap("Replaced", nodes, coming, all_or_none=False)
        search.rehearsal.set_open((each.row for each in nodes), False)
        for candidate in nodes:
            underway.leaving[candidate.name] = Why("Replacing", f"it waits for new nodes of {', '.join(coming)}")
            search.above_minimum[candidate.group.name] -= 1
        return
    missing = Counter(purchase.buys) - came
    for candidate in sorted(nodes, key=lambda each: -search.hardest(each)):
        failure = Why("NoReplacement", f"its replacement from {', '.join(missing)} did not come") if missing else None
        if why := failure or _why_not_now(search, candidate):
            del underway.replacing[candidate]
            underway.abandoned[candidate.name] = why
            search.rehearsal.set_open([candidate.row], candidate.member.state is State.READY)
            search.keep(candidate, why)
        else:
            underway.ready.append(candidate)
            search.above_minimum[candidate.group.name] -= 1
        yield


def _why_not_now(search: Search, candidate: Candidate) -> Why | None:
    if search.above_minimum[candidate.group.name] <= 0:
        return Why("NodeGroupMinSizeReached", f"the group {candidate.group.name} is at its minimum")
    outcome = search.vacate(candidate) if candidate.member.state is State.READY else []
    return outcome.why if isinstance(outcome, Stay) else None


def _note_arrivals(search: Search, group: Group, purchase: Purchase, mark: Mark) -> list[Member]:
    arrivals = [each for each in group.having(State.READY) if each.node and each.node.created > purchase.newest]
    for member in arrivals:
        if member.node and (candidate := search.undecided.get(member.node.name)):
            search.keep(candidate, _REPLACEMENT)
        if mark.reason == "Drifted" and (difference := drift(group, member)):
            search.memory.lasting_drift[group.name] = difference
    return arrivals
