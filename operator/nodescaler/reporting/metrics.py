"""Prometheus metrics: our own, and Cluster Autoscaler's where the meaning is the same."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, Metric, UnknownMetricFamily

from nodescaler.api.policy import DEFAULT
from nodescaler.api.status import PendingPods
from nodescaler.cluster.node import GPUS
from nodescaler.planning.results import Action
from nodescaler.reporting.gauges import gauge, inherited_gauges, own_gauges
from nodescaler.reporting.passes import Pass

_QUICK = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_SLOW = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 90, 120, 180, 300, 600, 900, 1800)
_GPU = ("gpu_resource_name", "gpu_name", "dra_drivers")
_NO_GPU = ("", "", "")
_GPU_LABELS = ("k8s.amazonaws.com/accelerator", "cloud.google.com/gke-accelerator", "cluster-api/accelerator")
_REMOVAL_REASONS = {"Empty": "empty", "Unready": "unready", "Expired": "expired", "Drifted": "drifted"}


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.leading = False
        self.mirror_ages: Callable[[], Mapping[str, float]] = dict
        self._pass: Pass | None = None
        self._own = own = CollectorRegistry()
        self._inherited = _Inherited()
        self._actions: Tally[tuple[str, str, str, str]] = Tally()
        ProcessCollector(registry=own)
        self.tasks = Gauge("nodescaler_tasks", "Tasks on the event loop.", registry=own)

        def histogram(name: str, help_: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"nodescaler_{name}_seconds", help_, labels, registry=own, buckets=buckets)

        self._calls = Counter(
            "nodescaler_provider_calls", "Calls to providers.", ("provider", "call", "outcome"), registry=own
        )
        self._call_time = histogram("provider_call_duration", "How long providers take.", _QUICK, "provider", "call")
        self._steps = histogram("step_duration", "How long each step of a pass takes.", _QUICK, "function")
        self._lag = histogram("loop_lag", "How late the event loop wakes a timer.", _QUICK)
        self._ordered = histogram("pod_ordered", "From a pod turning pending to the order of its node.", _SLOW)
        self._bound = histogram("pod_bound", "From a pod turning pending to its binding.", _SLOW)

    def provider_call(self, provider_kind: str, call: str, outcome: str, seconds: float) -> None:
        """`outcome` is "ok", or the kind of failure."""
        self._calls.labels(provider_kind, call, outcome).inc()
        self._call_time.labels(provider_kind, call).observe(seconds)
        if outcome != "ok":
            self._inherited.errors.labels("cloudProviderError").inc()

    def step(self, function_name: str, seconds: float) -> None:
        """Named as Cluster Autoscaler names them: main, scaleUp, findUnneeded, cloudProviderRefresh."""
        self._steps.labels(function_name).observe(seconds)
        self._inherited.durations.labels(function_name).observe(seconds)

    def loop_lag(self, seconds: float) -> None:
        self._lag.observe(seconds)

    def pod_ordered(self, seconds: float) -> None:
        self._ordered.observe(seconds)

    def pod_bound(self, seconds: float) -> None:
        self._bound.observe(seconds)

    def api_error(self) -> None:
        self._inherited.errors.labels("apiCallError").inc()

    def count_limits(self, pending: PendingPods) -> None:
        """Only of the pods that the status shows: the others' obstacles are never worked out."""
        messages = [
            each.message for pods in pending.stuck or () for each in pods.obstacles or () if each.reason == "Limit"
        ]
        for resource in self._inherited.skipped:
            self._inherited.skipped[resource] += any(f"limit {resource}:" in message for message in messages)

    def observe(self, pass_: Pass) -> None:
        self._pass = pass_
        for key in [key for key in self._actions if key[0] not in pass_.settings.groups]:
            del self._actions[key]

    def count(self, action: Action) -> None:
        self._actions[action.group, action.kind, action.trigger, action.outcome] += 1
        self._inherited.count(action, self._gpu_of(action.group))

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._own.collect()
        yield gauge("nodescaler_leader", "1 on the replica that holds the Lease.", self.leading)
        yield gauge(
            "nodescaler_mirror_age_seconds", "Since the API server last spoke of a kind.", self.mirror_ages(), "kind"
        )
        labels = ("node_group", "kind", "trigger", "outcome")
        actions = CounterMetricFamily("nodescaler_actions", "Scale-ups, removals and repairs.", labels=labels)
        for key, number in self._actions.items():
            actions.add_metric(key, number)
        yield actions
        if self.leading and self._pass:
            yield from own_gauges(self._pass)
            if not self._pass.is_blind and _replaces_cluster_autoscaler(self._pass):
                yield from inherited_gauges(self._pass)
                yield from self._inherited.collect()

    def _gpu_of(self, name: str) -> tuple[str, str, str]:
        group = self._pass.situation.groups.get(name) if self._pass else None
        if group is None or (template := group.template) is None:
            return _NO_GPU
        resource = next((each for each in GPUS if template.allocatable.get(each)), None)
        model = next((template.labels[key] for key in _GPU_LABELS if key in template.labels), "generic")
        return (resource, model, "") if resource else _NO_GPU


def _replaces_cluster_autoscaler(pass_: Pass) -> bool:
    """Otherwise one may be running beside us, and its dashboards would add our series to its own."""
    settings = pass_.settings
    if DEFAULT not in settings.policies or settings.default.mode == "DryRun" or (settings.rival and pass_.held):
        return False
    groups = pass_.situation.groups.values()
    return not groups or any(group.policy.mode != "DryRun" for group in groups)


class _Inherited:
    """Cluster Autoscaler's counters."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, help_: str, labels: tuple[str, ...], *first: str) -> Counter:
            """One series starts at zero, so that a rate sees the first increase."""
            made = Counter(f"cluster_autoscaler_{name}", help_, labels, registry=registry)
            made.labels(*first)
            return made

        self._added = counter("scaled_up_nodes", "Nodes ordered.", _GPU, *_NO_GPU)
        self._removed = counter("scaled_down_nodes", "Nodes removed.", ("reason", *_GPU), "empty", *_NO_GPU)
        self._failed = counter(
            "failed_scale_ups", "Failures to grow.", ("reason", *_GPU), "cloudProviderError", *_NO_GPU
        )
        self._evicted = counter("evicted_pods", "Pods evicted.", ("eviction_result",), "succeeded")
        self.errors = counter("errors", "Failed calls.", ("type",), "cloudProviderError")
        name = "cluster_autoscaler_function_duration_seconds"
        self.durations = Histogram(name, "How long each step takes.", ("function",), registry=registry, buckets=_QUICK)
        self.skipped = Tally(cpu=0, memory=0)
        self._unregistered = 0

    def count(self, action: Action, gpu: tuple[str, str, str]) -> None:
        if action.kind == "ScaleUp" and action.outcome == "Done":
            self._added.labels(*gpu).inc(abs(action.nodes_change))
        elif action.kind == "ScaleUp":
            self._failed.labels("timeout" if action.cause == "Timeout" else "cloudProviderError", *gpu).inc()
        elif action.kind == "ScaleDown":
            self._evicted.labels("succeeded").inc(len(action.pods))
            if action.outcome == "Done":
                self._removed.labels(_REMOVAL_REASONS.get(action.trigger, "underutilized"), *gpu).inc(len(action.nodes))
        elif action.outcome == "Done" and not action.nodes:
            self._unregistered += len(action.machines)

    def collect(self) -> Iterator[Metric]:
        yield from self._registry.collect()
        # Untyped, as the client library would add _total to a counter's name.
        name = "cluster_autoscaler_old_unregistered_nodes_removed_count"
        yield UnknownMetricFamily(name, "Machines removed that never became nodes.", self._unregistered)
        name = "cluster_autoscaler_skipped_scale_events_count"
        skipped = UnknownMetricFamily(name, "Reports in which a limit held pods back.", labels=("direction", "reason"))
        for resource, number in self.skipped.items():
            skipped.add_metric(("up", f"{resource.capitalize()}ResourceLimit"), number)
        yield skipped
