"""The SDK's clients for one region, shared by all its groups."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from aiobotocore.config import AioConfig
from aiobotocore.session import get_session
from botocore import xform_name
from botocore.exceptions import NoCredentialsError

from nodescaler.providers.aws.errors import SDK_ERRORS, translated
from nodescaler.providers.aws.pacing import Batch, Cached, Pace
from nodescaler.providers.protocol import ProviderError

T = TypeVar("T")
Json = dict[str, Any]

PAGE = 100
TIMEOUT = 15.0
PACES = {
    "groups": (1.0, 10),
    "writes": (5.0, 20),
    "autoscaling": (4.0, 20),
    "eks": (4.0, 20),
    "ec2": (8.0, 40),
    "pricing": (2.0, 8),
}
"""Calls a second, and the burst. Sizes and writes have lanes of their own, so they never wait behind details."""


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class Region:
    """Calls are named as IAM names them, such as `ec2:DescribeImages`, and fail with a ProviderError."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._session = get_session()
        self._session.set_config_variable("region", name)  # so that IRSA asks this region's STS
        self._clients: dict[tuple[str, bool], Any] = {}
        self._connecting = asyncio.Lock()
        self._closing = AsyncExitStack()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._paces = {lane: Pace(*pace) for lane, pace in PACES.items()}
        self._facts: dict[Hashable, Cached[Any]] = {}
        self.groups = Batch(self._describe_groups, self._paces["groups"], self.spawn)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._closing.aclose()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Work that several groups wait for, and that outlives any one of them."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def fact(self, key: Hashable, lifetime: float, load: Callable[[], Awaitable[T]]) -> T:
        """What holds for every group, such as an instance type's size."""
        cached: Cached[T] = self._facts.setdefault(key, Cached(lifetime, self.spawn))
        return await cached.get(load)

    async def call(self, action: str, **params: Any) -> Json:
        """A call that is safe to repeat, with the SDK's retries."""
        await self._turn(action)
        return await self._send(action, params, once=False)

    async def write(self, action: str, **params: Any) -> Json:
        """Sent once: the SDK would repeat a call whose answer was lost."""
        return await self._send(action, params, once=True)

    async def turn_to_write(self) -> None:
        """Taken before the read that a write rests on, so that no wait comes between the two."""
        await self._paces["writes"].turn()

    async def pages(self, action: str, field: str, **params: Any) -> list[Any]:
        await self._turn(action)
        return await self._pages(action, field, params)

    async def _turn(self, action: str) -> None:
        await self._paces[action.partition(":")[0]].turn()

    async def _pages(self, action: str, field: str, params: Json) -> list[Any]:
        items: list[Any] = []
        async with self._calling(action, once=False) as (client, method):
            async for page in client.get_paginator(method).paginate(**params):
                items += page.get(field, ())
                if page.get("NextToken"):
                    await self._turn(action)
        return items

    async def _describe_groups(self, names: list[str]) -> dict[str, Json]:
        found = []
        for some in chunks(names, PAGE):
            params = {"AutoScalingGroupNames": some, "MaxRecords": PAGE}
            found += await self._pages("autoscaling:DescribeAutoScalingGroups", "AutoScalingGroups", params)
        return {group["AutoScalingGroupName"]: group for group in found}

    async def _send(self, action: str, params: Json, *, once: bool) -> Json:
        async with self._calling(action, once=once) as (client, method):
            answer: Json = await getattr(client, method)(**params)
        return answer

    @asynccontextmanager
    async def _calling(self, action: str, *, once: bool) -> AsyncIterator[tuple[Any, str]]:
        """The action's client, and the name of its method there."""
        service, _, operation = action.partition(":")
        try:
            yield await self._client(service, once), xform_name(operation)
        except SDK_ERRORS as error:
            raise translated(error, action, write=once) from None
        except (OSError, ValueError) as error:  # an unreadable token file, or a bad endpoint in the environment
            raise ProviderError(f"{action} failed: {error}") from None

    async def _client(self, service: str, once: bool) -> Any:
        if (service, once) not in self._clients:
            async with self._connecting:
                if (service, once) not in self._clients:
                    self._clients[service, once] = await self._connect(service, once)
        return self._clients[service, once]

    async def _connect(self, service: str, once: bool) -> Any:
        if await self._session.get_credentials() is None:
            raise NoCredentialsError  # a client made now would never look for them again
        config = AioConfig(
            retries={"mode": "standard"} | ({"total_max_attempts": 1} if once else {}),
            connect_timeout=TIMEOUT / 3,
            read_timeout=TIMEOUT,
            user_agent_extra="nodescaler",
            warm_up_loader_caches=True,
        )
        region = _price_list_region(self.name) if service == "pricing" else self.name
        return await self._closing.enter_async_context(self._session.create_client(service, region, config=config))

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # whoever still waits gets it; unread, asyncio would log it


def _price_list_region(region: str) -> str:
    """The price list is served from only a few regions, each of which knows its whole partition."""
    return {"cn": "cn-northwest-1", "eu": "eu-central-1", "ap": "ap-south-1"}.get(region[:2], "us-east-1")
