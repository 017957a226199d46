"""What the soak measures, and what counts as flat."""

import json
from statistics import median

import psutil
from prometheus_client.parser import text_string_to_metric_families

from nodescaler.api.base import path

# How far the last third of a run may lie above the middle third. The first third is the warm-up.
TOLERANCES = {"memory KiB": 2048, "tasks": 3, "open files": 3, "metric series": 10, "status bytes": 1024}


async def sample(operator, client):
    process = psutil.Process(operator.process.pid)
    families = text_string_to_metric_families((await operator.get("/metrics"))[1])
    series = [each for family in families for each in family.samples]

    def total(name):
        return int(sum(each.value for each in series if each.name == name))

    statuses = [
        await client.get(path("autoscalerstatuses", "cluster")),
        await client.get(path("nodegroups", "lasting")),
    ]
    return {
        "memory KiB": process.memory_info().rss // 1024,
        "tasks": total("nodescaler_tasks"),
        "open files": process.num_fds(),
        "metric series": len(series),
        "status bytes": sum(len(json.dumps(each["status"])) for each in statuses),
        "nodes added": total("cluster_autoscaler_scaled_up_nodes_total"),
        "pods evicted": total("cluster_autoscaler_evicted_pods_total"),
        "CPU seconds": total("process_cpu_seconds_total"),
    }


def levels(samples):
    """The median of each vital in the middle third of the samples, and in the last."""
    third = len(samples) // 3
    parts = samples[-2 * third : -third], samples[-third:]
    return {name: [median(each[name] for each in part) for part in parts] for name in TOLERANCES}


def growing(samples):
    return [name for name, (before, after) in levels(samples).items() if after > before + TOLERANCES[name]]
