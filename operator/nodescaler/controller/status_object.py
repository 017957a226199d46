"""The one AutoscalerStatus, on which Kopf's timers hang."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import structlog

from nodescaler.api import status
from nodescaler.api.base import API_VERSION, GROUP, path
from nodescaler.kube.client import ApiError, Client

log = structlog.get_logger()
FINALIZER = f"{GROUP}/timers"
_RETRY_SECONDS, _CHECK_SECONDS = 2.0, 60.0


class StatusObject:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lost = asyncio.Event()

    def lost(self) -> None:
        self._lost.set()

    async def keep(self, on_create: Callable[[], None]) -> None:
        """Creates it, and again if it is deleted, which a watch can miss."""
        complaint = None
        while True:
            self._lost.clear()
            try:
                if not await self._client.find(path(status.PLURAL, status.NAME)):
                    body = {"apiVersion": API_VERSION, "kind": "AutoscalerStatus", "metadata": {"name": status.NAME}}
                    await self._client.create(path(status.PLURAL), body)
                    on_create()
            except ApiError as error:
                if str(error) != complaint:
                    advice = "install the CRDs: nodescaler crds --apply" if error.status in (404, 405) else str(error)
                    log.warning("cannot create the AutoscalerStatus", error=advice)
                complaint = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                complaint = None
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CHECK_SECONDS):
                        await self._lost.wait()


async def release_status_object(client: Client) -> bool:
    """Takes our finalizer off, so that the object and its CRD can be deleted while no operator runs."""
    where = path(status.PLURAL, status.NAME)
    finalizers = ((await client.find(where)) or {}).get("metadata", {}).get("finalizers", [])
    if FINALIZER in finalizers:
        entry = f"/metadata/finalizers/{finalizers.index(FINALIZER)}"
        await client.patch(
            where, [{"op": "test", "path": entry, "value": FINALIZER}, {"op": "remove", "path": entry}], "json"
        )
    return FINALIZER in finalizers
