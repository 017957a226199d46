"""Questions that end-to-end tests ask of a real cluster."""

from nodescaler.api.base import path


async def nodes(client):
    return await client.list("/api/v1/nodes")


async def pods(client, app):
    found = await client.list("/api/v1/pods", labelSelector=f"app={app}")
    return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]


async def bound(client, app, count):
    return sum("nodeName" in pod["spec"] for pod in await pods(client, app)) == count


async def event_reasons(client, reason):
    return await client.list("/api/v1/events", fieldSelector=f"reason={reason}")


async def condition(client, plural, name, kind, reason=None):
    """That condition, if it is there and has this reason."""
    conditions = ((await client.find(path(plural, name))) or {}).get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind and reason in (None, each["reason"])), None)
