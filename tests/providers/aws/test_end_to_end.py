"""The running operator on moto. No stub reaches its process, so it does without prices and instance refreshes."""

from nodescaler.api import quantity
from nodescaler.api.base import API_VERSION, path
from tests.support.aws import REGION
from tests.support.waiting import eventually

ENABLED = "k8s.io/cluster-autoscaler/enabled"
POLICY = {
    "apiVersion": API_VERSION,
    "kind": "AutoscalerPolicy",
    "metadata": {"name": "default"},
    "spec": {
        "scaleDown": {"unneededTime": "0s", "delayAfterAdd": "0s", "maxEmpty": "100%"},
        "discovery": [{"aws": {"region": REGION, "tags": {ENABLED: ""}}}],
    },
}
PODS = "/api/v1/namespaces/default/pods"


def pod(number):
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": "1900m"}}}
    return {"metadata": {"name": f"pod-{number}"}, "spec": {"nodeSelector": {"team": "web"}, "containers": [container]}}


def node(instance, template):
    resources = {name: quantity.spell(name, amount) for name, amount in template.allocatable.items()}
    return {
        "metadata": {"name": f"node-{instance}", "labels": {**template.labels, "kubernetes.io/hostname": instance}},
        "spec": {"providerID": f"aws:///{REGION}a/{instance}"},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


async def test_a_discovered_group_goes_from_zero_to_three_nodes_and_back(cloud, cluster, client, run_operator):
    cloud.group("web", tags={ENABLED: "true", "k8s.io/cluster-autoscaler/node-template/label/team": "web"})
    cloud.group("foreign", size=1)
    template = (await cloud.open("web").read()).template
    cluster.apply(POLICY)
    for number in range(6):
        await client.create(PODS, pod(number))
    await run_operator(allow_simulated=False).ready()

    await eventually(lambda: len(cloud.ids("web")) == 3)
    for instance in cloud.ids("web"):
        await client.create("/api/v1/nodes", node(instance, template))

    async def all_are_bound():
        return all(each["spec"].get("nodeName") for each in await client.list(PODS))

    await eventually(all_are_bound)
    assert await cloud.target("web") == 3
    for number in range(6):
        await client.delete(f"{PODS}/pod-{number}", {"gracePeriodSeconds": 0})

    async def the_status_shows_zero():
        return (await client.get(path("nodegroups", "web")))["status"].get("target") == 0

    await eventually(lambda: not cloud.ids("web"))
    await eventually(the_status_shows_zero)
    assert (await cloud.target("web"), await cloud.target("foreign")) == (0, 1)
