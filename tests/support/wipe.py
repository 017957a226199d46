"""Takes a cluster back to the objects that it started with."""

import asyncio
import json
from contextlib import suppress

from nodescaler.cluster.nesting import at_any_depth
from nodescaler.kube.client import ApiError

DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
METADATA = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList"
# CRDs are slow to install, so they stay; the rest is the API server's own.
KEPT_KINDS = {"customresourcedefinitions", "ipaddresses", "servicecidrs", "endpoints"}
KEPT_LABELS = {"kube-aggregator.kubernetes.io/automanaged", "apiserver.kubernetes.io/identity"}
KEPT_NAMES = {"extension-apiserver-authentication", "kube-apiserver-legacy-service-account-token-tracking"}
# What can refuse a deletion goes first, and then owners before what they would create again.
ORDER = ("/apis/admissionregistration", "/apis/apps/v1/deployments", "/apis/", "/api/v1/nodes", "/api/v1/")


async def objects(client):
    """The (collection, path, metadata) of everything that can be deleted."""
    listed = await asyncio.gather(*(_objects_in(client, *each) for each in await _collections(client)))
    return [each for collection in listed for each in collection]


async def wipe(client, keep):
    """Deletes every object whose UID is not in `keep`, until the controllers stop making more."""
    for _ in range(50):
        doomed = [each for each in await objects(client) if not _kept(each[2], keep)]
        if not doomed:
            return
        for step in range(len(ORDER) + 1):
            await asyncio.gather(*(_delete(client, *each) for each in doomed if _step(each[0]) == step))
    raise AssertionError(f"cannot clean the cluster of {[path for _, path, _ in doomed[:10]]}")


def _kept(metadata, keep):
    return metadata["uid"] in keep or metadata["name"] in KEPT_NAMES or KEPT_LABELS & set(metadata.get("labels", ()))


def _step(collection):
    if collection == "/api/v1/namespaces":
        return len(ORDER)
    return next(step for step, prefix in enumerate(ORDER) if collection.startswith(prefix))


async def _collections(client):
    found = []
    for root in ("/api", "/apis"):
        for group in json.loads(await client.request("GET", root, accept=DISCOVERY))["items"]:
            name, version = group["metadata"].get("name"), group["versions"][0]
            base = "/".join(filter(None, (root, name, version["version"])))
            if name != "events.k8s.io" and version.get("freshness") != "Stale":
                kinds = {r["resource"] for r in version.get("resources", ()) if {"list", "delete"} <= set(r["verbs"])}
                found += [(base, kind) for kind in kinds - KEPT_KINDS]
    return found


async def _objects_in(client, base, kind):
    try:
        items = at_any_depth(json.loads)(await client.request("GET", f"{base}/{kind}", accept=METADATA))["items"] or ()
    except ApiError as error:
        if error.status in (404, 503):  # a CRD just deleted, or a broken aggregated API
            return []
        raise
    return [(f"{base}/{kind}", _path(base, kind, item["metadata"]), item["metadata"]) for item in items]


def _path(base, kind, metadata):
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{base}{scope}/{kind}/{metadata['name']}"


async def _delete(client, collection, path, metadata):
    # Whatever fails here is found again by the next round.
    with suppress(ApiError):
        if metadata.get("finalizers"):
            await client.patch(path, {"metadata": {"finalizers": None}})
        await client.delete(path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
        if collection == "/api/v1/namespaces":
            await client.replace(f"{path}/finalize", await client.get(path) | {"spec": {"finalizers": []}})
