"""Which node is which machine. Names are never trusted, since a new machine may reuse a dead node's."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from nodescaler.cluster.inventory import Machine
from nodescaler.cluster.node import Node


@lru_cache(maxsize=2**15)
def _segments(provider_id: str) -> tuple[str, ...]:
    """`aws:///eu-west-1a/i-0A` and `eu-west-1a/i-0a` are spellings of one id."""
    return tuple(filter(None, provider_id.strip().lower().rpartition("://")[2].split("/"))) or ("",)


class NodeFinder:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._exact: dict[str, Node] = {}
        self._by_last_segment: dict[str, list[Node]] = defaultdict(list)
        for node in sorted(nodes, key=lambda node: node.created):
            if node.provider_id:
                self._exact[node.provider_id] = node
                self._by_last_segment[_segments(node.provider_id)[-1]].append(node)

    def node_of(self, machine: Machine) -> Node | None:
        spelled = machine.provider_id or machine.id
        if spelled in self._exact:
            return self._exact[spelled]
        wanted = _segments(spelled)
        found = [
            node
            for node in self._by_last_segment.get(wanted[-1], ())
            if all(a == b for a, b in zip(reversed(wanted), reversed(_segments(node.provider_id)), strict=False))
        ]
        return found[0] if len(found) == 1 else None


def could_be(machine: Machine, node: Node) -> bool:
    """Whether a node that matches no machine might be this machine's all the same."""
    if not node.provider_id:
        return True
    names = {_segments(name)[-1] for name in (machine.id, machine.provider_id, *machine.aliases) if name}
    return not names.isdisjoint(_segments(name)[-1] for name in (node.name, node.provider_id, *node.addresses))
