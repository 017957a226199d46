import asyncio
from contextlib import suppress
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from nodescaler.api.providers import GrpcSpec
from nodescaler.providers.grpc.connection import Connection
from nodescaler.providers.grpc.description import Description
from nodescaler.providers.grpc.group import GrpcGroup
from nodescaler.providers.protocol import ProviderError
from tests.support.grpc_cloud import encode

SPEC = GrpcSpec(address="127.0.0.1:1", id="a", insecure=True)
scalars = st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text(max_size=4) | st.sampled_from(["cpu", "4", "9e99"])
messages = st.recursive(scalars, lambda inner: st.lists(st.tuples(st.integers(1, 11), inner), max_size=4))
replies = st.binary(max_size=20) | messages.filter(lambda each: isinstance(each, list)).map(lambda each: encode(*each))


class Replying(Connection):
    """Every call gets the same bytes, and no socket is opened."""

    def __init__(self, reply):
        super().__init__(None, SPEC)
        self._reply = reply

    async def _current(self):
        return SimpleNamespace(unary_unary=lambda method: lambda request, timeout: asyncio.sleep(0, self._reply))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(replies)
def test_any_reply_is_read_or_refused_as_the_providers_error(reply):
    async def read():
        connection = Replying(reply)
        listing = SimpleNamespace(since=lambda _: asyncio.sleep(0, {"a": SimpleNamespace(min_size=0, max_size=1)}))
        with suppress(ProviderError):
            inventory = await GrpcGroup(SPEC, connection, listing, Description(connection, "a")).read()
            assert inventory.target >= 0
            assert inventory.price is None or 0 < inventory.price < float("inf")

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(read())
