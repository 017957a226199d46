"""PodDisruptionBudgets, as the Eviction API applies them."""

from collections import Counter

from nodescaler.cluster.indexes import SelectorIndex
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.tables import Tables
from nodescaler.cluster.workloads import DisruptionBudget


class PodBudgets:
    """Finds a pod's budgets, and shares each among all drains."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._by_namespace: dict[str, SelectorIndex[str]] = {}
        self._claimed = Counter[str]()
        for key, budget in tables.budgets.items():
            self._by_namespace.setdefault(key.partition("/")[0], SelectorIndex()).add(budget.selector, key)

    def selecting(self, pod: Pod) -> list[DisruptionBudget]:
        if pod.namespace not in self._by_namespace:
            return []
        near = (self._tables.budgets[key] for key in sorted(self._by_namespace[pod.namespace].candidates(pod.labels)))
        return [budget for budget in near if budget.selector.selects(pod.namespace, pod.labels, {})]

    def charged(self, pod: Pod) -> DisruptionBudget | None:
        """The budget that evicting this pod would spend."""
        if not pod.uid or not pod.running or not (found := self.selecting(pod)):
            return None
        budget = found[0]
        is_free = not pod.ready and (budget.always_allows_unhealthy or budget.healthy >= budget.desired > 0)
        return None if is_free else budget

    def lacking(self, pod: Pod) -> DisruptionBudget | None:
        """The pod's budget, if the claims so far leave nothing of it."""
        budget = self.charged(pod)
        return budget if budget and budget.allowed <= self._claimed[budget.key] else None

    def claim(self, pod: Pod) -> None:
        if budget := self.charged(pod):
            self._claimed[budget.key] += 1
