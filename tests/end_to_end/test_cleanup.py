"""`nodescaler cleanup`, after an operator that had no time to tidy up."""

import asyncio
import subprocess

from tests.support.looking import bound, nodes
from tests.support.objects import deployment, group, policy, taint
from tests.support.operator_process import NODESCALER
from tests.support.waiting import eventually


async def cleanup(cluster, *flags):
    command = [NODESCALER, "cleanup", f"--kubeconfig={cluster.kubeconfig}", *flags]
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)


async def test_cleanup_undoes_our_marks_only_and_refuses_while_an_operator_runs(cluster, client, kubectl, run_operator):
    cluster.apply(policy(scaleDown={"unneededTime": "1s", "delayAfterAdd": "0s"}), group("a"), deployment("web", 1))
    operator = await run_operator().ready()
    await eventually(lambda: bound(client, "web", 1))
    refused = await cleanup(cluster, "--wait=1")
    assert (refused.returncode, "still running" in refused.stderr) == (1, True)

    (node,) = await nodes(client)
    kubectl("taint", "node", node["metadata"]["name"], "theirs=:NoSchedule")
    kubectl("annotate", "node", node["metadata"]["name"], "delay-deletion.cluster-autoscaler.kubernetes.io/test=yes")
    kubectl("delete", "deployment", "web")
    await eventually(lambda: "SchedulingDisabled" in kubectl("get", "nodes"))
    operator.kill()
    await client.delete(f"{client.leases}/nodescaler")

    assert (await cleanup(cluster)).returncode == 0

    async def is_as_before():
        (node,) = await nodes(client)
        assert [{"value": ""} | each for each in node["spec"]["taints"]] == [taint("theirs")]
        return (
            "unschedulable" not in node["spec"] and "nodescaler.dev/disruption" not in node["metadata"]["annotations"]
        )

    await eventually(is_as_before)
    kubectl("delete", "autoscalerstatus", "cluster", "--timeout=10s")
