"""The records of every kind but nodes and pods."""

from dataclasses import dataclass, field

from nodescaler.cluster.pod import Pod
from nodescaler.cluster.selectors import Labels
from nodescaler.cluster.workloads import Controller, DisruptionBudget, NodeService


@dataclass
class Tables:
    """Each is keyed by `namespace/name`, or by the name alone for a cluster-scoped kind."""

    namespaces: dict[str, Labels] = field(default_factory=dict)
    daemons: dict[str, Pod] = field(default_factory=dict)
    replica_sets: dict[str, Controller] = field(default_factory=dict)
    replication_controllers: dict[str, Controller] = field(default_factory=dict)
    stateful_sets: dict[str, Controller] = field(default_factory=dict)
    jobs: dict[str, Controller] = field(default_factory=dict)
    budgets: dict[str, DisruptionBudget] = field(default_factory=dict)
    services: dict[str, NodeService] = field(default_factory=dict)

    def copy(self) -> "Tables":
        return Tables(**{name: table.copy() for name, table in vars(self).items()})

    def controllers_like(self, pod: Pod) -> dict[str, Controller] | None:
        """The table that would hold the pod's controller; None if it has none, or one of a custom kind."""
        match pod.owner:
            case ("apps", "ReplicaSet", _, _):
                return self.replica_sets
            case ("apps", "StatefulSet", _, _):
                return self.stateful_sets
            case ("batch", "Job", _, _):
                return self.jobs
            case ("", "ReplicationController", _, _):
                return self.replication_controllers
        return None

    def controller_of(self, pod: Pod) -> Controller | None:
        table = self.controllers_like(pod)
        found = table.get(f"{pod.namespace}/{pod.owner.name}") if table and pod.owner else None
        return found if found and pod.owner and found.uid == pod.owner.uid else None
