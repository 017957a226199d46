import pytest

from nodescaler.api.base import path
from nodescaler.kube.client import ApiError, Client
from tests.support.chart import NAMESPACE, ROOT
from tests.support.waiting import eventually

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodegroups.nodescaler.dev"
SPEC = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties"
GROUP = {"maxSize": 6, "provider": {"simulated": {"bootTime": "0s"}}}


async def test_a_first_install_brings_the_crds_and_an_upgrade_renews_them(release, client, kubectl):
    kubectl("delete", "-f", ROOT / "crds")
    notes = await release.install(crds=True)
    (first_policy,) = [line.split("'")[1] for line in notes.splitlines() if "| kubectl apply -f -" in line]
    kubectl("apply", "-f", "-", stdin=first_policy)
    assert (await client.get(path("autoscalerpolicies", "default")))["spec"] == {"mode": "DryRun"}

    async def both_replicas_are_admitted():
        return [pod["spec"]["priority"] for pod in await release.pods()] == [10**9] * 2

    await eventually(both_replicas_are_admitted)
    kubectl("patch", "crd", CRD.rpartition("/")[2], "--type=json", f'-p=[{{"op":"remove","path":"{SPEC}/priority"}}]')
    await release.upgrade(dryRun=True, nodeGroups={"a": GROUP})
    schema = (await client.get(CRD))["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert "priority" in schema["properties"]["spec"]["properties"]
    assert release.hooks_run == ["crds"]
    assert (await client.get(path("nodegroups", "a")))["spec"]["maxSize"] == 6


async def test_the_operators_account_reads_no_secret_of_another_namespace(release):
    await release.install()
    operator = await Client.connect(str(release.kubeconfig_of("nodescaler")))
    assert await operator.find(f"/api/v1/namespaces/{NAMESPACE}/secrets/tls") is None
    with pytest.raises(ApiError, match="forbidden"):
        await operator.find("/api/v1/namespaces/default/secrets/tls")
    await operator.close()
