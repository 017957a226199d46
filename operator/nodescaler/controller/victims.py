"""Deletes machines by id, if the decision to delete them still holds."""

from collections.abc import Sequence

from nodescaler.cluster.group import Group, Member, State
from nodescaler.cluster.inventory import Inventory
from nodescaler.controller.link import Link
from nodescaler.providers.protocol import AnswerLost, ProviderError, Victim


def victims_among(group: Group, members: Sequence[Member]) -> list[Victim]:
    """Those of their machines that are not going yet. Raises if the decision to delete them no longer holds."""
    decided = {member.machine.id: member.node and member.node.uid for member in members if member.machine}
    victims = [
        Victim(member.machine, member.node)
        for member in group.members
        if member.machine and member.machine.id in decided and member.machine.state != "deleting"
    ]
    if any(decided[machine.id] != (node and node.uid) for machine, node in victims):
        raise ProviderError("a machine's node has changed since its deletion was decided")
    with_nodes = sum(victim.node is not None for victim in victims)
    if with_nodes and group.target - len(group.having(State.FAILED, State.OVERDUE)) - with_nodes < group.min_size:
        raise ProviderError(f"the group would fall below its minimum size of {group.min_size}")
    return victims


async def delete_victims(link: Link, victims: list[Victim]) -> None:
    """A lost answer is no failure once a reading shows the machines going: their nodes must not be opened again."""
    try:
        await link.write("delete", lambda provider: provider.delete(victims))
    except AnswerLost:
        ids, reading = {victim.machine.id for victim in victims}, link.reading
        if not isinstance(reading, Inventory) or any(m.id in ids and m.state != "deleting" for m in reading.machines):
            raise
