import pytest

from tests.support.wipe import objects, wipe

pytestmark = pytest.mark.api_only


async def test_a_wipe_removes_what_a_test_made_and_nothing_else(client, kubectl):
    before = {metadata["uid"]: path for _, path, metadata in await objects(client)}
    kubectl("create", "namespace", "team")
    kubectl("create", "priorityclass", "high", "--value=1")
    pod = {
        "metadata": {"name": "stuck", "finalizers": ["example.com/hold"]},
        "spec": {"nodeName": "gone", "containers": [{"name": "main", "image": "main"}]},
    }
    await client.create("/api/v1/namespaces/team/pods", pod)

    await wipe(client, before)

    assert await client.list("/api/v1/pods") == []
    assert await client.find("/api/v1/namespaces/team") is None
    assert await client.find("/apis/scheduling.k8s.io/v1/priorityclasses/high") is None
    assert before.keys() <= {metadata["uid"] for _, _, metadata in await objects(client)}
