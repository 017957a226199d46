"""Leader election on a Lease. Only this process's monotonic clock is trusted, never a timestamp that another wrote."""

import asyncio

import structlog

from nodescaler.api.base import micro_timestamp
from nodescaler.kube.client import ApiError, Client, Json

log = structlog.get_logger()

NAME = "nodescaler"
# A leader stops writing HOLD_SECONDS after it sent its last renewal. A standby starts DURATION_SECONDS after it
# saw that renewal. The gap is for writes that were already on their way.
DURATION_SECONDS = 15
HOLD_SECONDS = 10.0
RENEW_SECONDS = 2.0
RETRY_SECONDS = 1.0
CALL_SECONDS = 4.0


class LeaseLost(Exception):
    """Another replica may be leading."""


class Lease:
    """`identity` must differ between processes that can run at the same time."""

    def __init__(self, client: Client, identity: str) -> None:
        self.identity = identity
        self.holder: str | None = None
        self.error: str | None = None
        self._client = client
        self._path = f"{client.leases}/{NAME}"
        self._clock = asyncio.get_running_loop().time
        self._lease: Json | None = None
        self._held_until = float("-inf")
        self._free_at = float("-inf")
        self._released = False

    @property
    def held(self) -> bool:
        return not self._released and self._clock() < self._held_until

    async def acquire(self) -> None:
        """Returns once we lead. Until the Lease is free, this only reads."""
        self._released = False
        while True:
            try:
                async with asyncio.timeout(CALL_SECONDS):
                    await self._read()
                    if self._clock() >= self._free_at:
                        self._held_until = await self._write()
                self.error = None
            except (ApiError, TimeoutError) as error:
                self._note(error)
            if self.held:
                log.info("leading", identity=self.identity)
                return
            await asyncio.sleep(RETRY_SECONDS)

    async def keep(self) -> None:
        """Renews until `release`, or raises LeaseLost. A hold that has lapsed is never taken up again."""
        while self.held:
            await asyncio.sleep(min(RETRY_SECONDS if self.error else RENEW_SECONDS, self._held_until - self._clock()))
            if not self.held:
                break
            try:
                async with asyncio.timeout_at(min(self._clock() + CALL_SECONDS, self._held_until)):
                    held_until = await self._renew()
                self.error = None
                if self.held:
                    self._held_until = held_until
            except (ApiError, TimeoutError) as error:
                self._note(error)
        if not self._released:
            raise LeaseLost(
                f"the Lease was not renewed within {HOLD_SECONDS:g}s: {self.error or 'the process stalled'}"
            )

    async def release(self) -> None:
        """Stops our writes, then lets a standby start at once. If that fails, the Lease runs out by itself."""
        self._released = True
        self._held_until = float("-inf")
        try:
            async with asyncio.timeout(CALL_SECONDS):
                while not await self._hand_back():
                    await asyncio.sleep(0.05)
        except (ApiError, TimeoutError) as error:
            self._note(error)

    async def _hand_back(self) -> bool:
        await self._read()
        if self._lease and self.holder == self.identity:
            try:
                await self._client.replace(self._path, self._lease | {"spec": self._spec | {"holderIdentity": ""}})
            except ApiError as error:
                if error.status != 409:
                    raise
                return False  # a last renewal was still on its way
        return True

    async def _renew(self) -> float:
        try:
            return await self._write()
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        # Someone edited or deleted the Lease, or a renewal whose answer we lost went through.
        await self._read()
        if self._released:
            return self._held_until
        if self._lease and self.holder != self.identity:
            self._held_until = float("-inf")
            raise LeaseLost(f"the Lease is now held by {self.holder or 'nobody'}")
        return await self._write()

    @property
    def _spec(self) -> Json:
        return (self._lease or {}).get("spec") or {}

    async def _read(self) -> None:
        before = self._spec
        self._lease = await self._client.find(self._path)
        self.holder = self._spec.get("holderIdentity") or None
        if self._spec == before:
            return
        if self._lease is None:
            # Deleting the Lease does not stop its holder, who may have renewed since we last looked.
            if before.get("holderIdentity"):
                self._free_at = self._clock() + DURATION_SECONDS
        elif self.holder in (None, self.identity):
            self._free_at = float("-inf")
        else:
            self._free_at = self._clock() + (self._spec.get("leaseDurationSeconds") or DURATION_SECONDS)

    async def _write(self) -> float:
        """Claims the Lease as last seen, and returns how long that lets us act."""
        sent = self._clock()
        now = micro_timestamp()
        spec = self._spec | {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": DURATION_SECONDS,
            "renewTime": now,
        }
        if self.holder != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": self._spec.get("leaseTransitions", -1) + 1}
        if self._lease is None:
            self._lease = await self._client.create(self._client.leases, {"metadata": {"name": NAME}, "spec": spec})
        else:
            self._lease = await self._client.replace(self._path, self._lease | {"spec": spec})
        self.holder = self.identity
        return sent + HOLD_SECONDS

    def _note(self, error: ApiError | TimeoutError) -> None:
        message = str(error) or "no answer from the API server"
        if message != self.error:
            log.warning("cannot use the Lease", error=message)
        self.error = message
