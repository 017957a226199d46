"""The order in which replaced nodes are drained. It decides where their pods land, and so whether all of them fit."""

from collections.abc import Iterable, Mapping
from random import Random

from nodescaler.cluster.group import State, Why
from nodescaler.planning.scale_down.candidates import Candidate
from nodescaler.planning.scale_down.rehearsal import ATTEMPTS
from nodescaler.planning.scale_down.search import Search
from nodescaler.planning.scale_down.steps import Steps

_WORK = 300_000
_MOST_TRIES, _TRIES_PER_NODE = 30, 8
_SHIFTS = (1, 3, 10)
"""How many places a try moves a node, typically."""


def in_turn(search: Search, nodes: Iterable[Candidate]) -> list[Candidate]:
    """As the last scan had them, else those with the hardest pods first."""
    turns = search.memory.turns

    def turn(node: Candidate) -> tuple[float, float]:
        return min((turns.get(pod.uid, -1) for pod in node.evictions), default=-1), -search.hardest(node)

    return sorted(nodes, key=turn)


def empty_in_order(search: Search, nodes: Iterable[Candidate]) -> Steps[dict[Candidate, Why]]:
    """Gives the nodes whose pods find no room. All are left closed, and `search.turns` has the order of their pods."""
    stuck = {}
    for node in nodes:
        if node.member.state is State.UNREADY:
            continue  # it goes whether or not its pods fit
        played = yield from search.vacate(node, attempts=ATTEMPTS)
        search.rehearsal.set_open([node.row], False)
        search.turns += (pod.uid for pod in played.order)
        if played.why:
            stuck[node] = played.why
    return stuck


def best_order(search: Search, nodes: list[Candidate]) -> Steps[tuple[list[Candidate], dict[Candidate, Why]]]:
    """Empties the nodes in the best order found, starting from theirs. Gives it, and the stuck ones."""
    rehearsal, best, limit = search.rehearsal, nodes, search.snapshot.work + _WORK
    start, taken = rehearsal.checkpoint(), len(search.turns)

    def play(order: list[Candidate]) -> Steps[dict[Candidate, Why]]:
        rehearsal.roll_back(start)
        del search.turns[taken:]
        return empty_in_order(search, order)

    stuck, chance = (yield from play(best)), Random(search.situation.now)
    order = best
    for _ in range(min(_MOST_TRIES, _TRIES_PER_NODE * (len(best) - 1))):
        if not stuck or search.snapshot.work > limit:
            break
        left = yield from play(order := _varied(best, stuck, chance))
        if _loss(search, left) <= _loss(search, stuck):
            best, stuck = order, left
    return best, stuck if order is best else (yield from play(best))


def _loss(search: Search, stuck: Iterable[Candidate]) -> float:
    """Of two nodes that stay, the emptier is replaced more cheaply."""
    return sum(each.group.price + search.worth(each) for each in stuck)


def _varied(order: list[Candidate], stuck: Mapping[Candidate, Why], chance: Random) -> list[Candidate]:
    """A stuck node comes earlier, and some others change places."""
    shift, share, lifted = chance.choice(_SHIFTS), chance.choice((0.1, 1.0)), chance.choice(list(stuck))
    places = {node: at + chance.gauss(0, shift) * (chance.random() < share) for at, node in enumerate(order)}
    places[lifted] = chance.uniform(-1, places[lifted])
    return sorted(order, key=places.__getitem__)
