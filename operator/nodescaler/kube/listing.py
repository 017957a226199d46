"""Asks the API server which objects exist right now, at the cost of their metadata alone."""

import msgspec

from nodescaler.cluster.nesting import at_any_depth
from nodescaler.kube.client import ApiError, Client
from nodescaler.kube.delivery import Page, Stub

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_decode = at_any_depth(msgspec.json.Decoder(Page[Stub]).decode)


async def names_by_uid(client: Client, path: str) -> dict[str, str]:
    try:
        page = _decode(await client.request("GET", path, accept=_METADATA_ONLY))
    except msgspec.DecodeError as error:
        raise ApiError(0, "NoAnswer", f"the API server's answer is not a list: {error}") from error
    return {item.metadata.uid: item.metadata.name for item in page.items or ()}
