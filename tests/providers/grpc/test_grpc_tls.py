import pytest

from nodescaler.providers import from_secret
from nodescaler.providers.protocol import ProviderError
from tests.support.grpc_cloud import identity, serving
from tests.support.providers import put_secret

pytestmark = pytest.mark.api_only


async def restart(cloud, credentials):
    await cloud.stop()
    await cloud.start(credentials, cloud.port)


@pytest.fixture
def provider(cloud, opener):
    return opener.open(grpc={"address": cloud.address, "id": "a", "tlsSecret": "tls"})


async def test_plain_text_is_never_used_unless_asked_for(cloud, plain_opener):
    with pytest.raises(ProviderError, match="UNAVAILABLE"):
        await plain_opener.open(grpc={"address": cloud.address, "id": "a"}).read()
    with pytest.raises(ProviderError, match="contradict"):
        await plain_opener.open(grpc={"address": cloud.address, "id": "a", "insecure": True, "tlsSecret": "x"}).read()
    assert cloud.calls == []


async def test_each_side_must_be_the_one_that_the_other_trusts(client, cloud, provider, tmp_path):
    server, ours, stranger = (identity(tmp_path) for _ in range(3))
    await restart(cloud, serving(server, ours))
    trust = {"ca.crt": server["ca.crt"]}
    for wrong in (ours, trust, stranger | trust):
        await put_secret(client, "tls", wrong)
        with pytest.raises(ProviderError, match="UNAVAILABLE"):
            await provider.read()
    assert cloud.calls == []
    await put_secret(client, "tls", ours | trust)
    assert (await provider.read()).target == 0


async def test_a_rotated_secret_is_taken_up_without_a_failed_call(client, cloud, provider, tmp_path, monkeypatch):
    monkeypatch.setattr(from_secret, "REREAD_SECONDS", 0)
    for size in range(3):
        both = identity(tmp_path)
        await restart(cloud, serving(both, both))
        await put_secret(client, "tls", both)
        await provider.grow(size, size + 1)
    assert cloud.groups["a"].target == 3


async def test_the_last_credentials_serve_while_the_secret_cannot_be_read(
    client, faulty, cloud, provider, tmp_path, monkeypatch
):
    monkeypatch.setattr(from_secret, "REREAD_SECONDS", 0)
    server = identity(tmp_path)
    await restart(cloud, serving(server, None))
    await put_secret(client, "tls", {"ca.crt": server["ca.crt"]})
    await provider.read()
    with faulty.fault("silent"):
        assert (await provider.read()).target == 0


async def test_a_secret_that_cannot_be_used_is_named_and_never_quoted(client, provider):
    with pytest.raises(ProviderError, match=r"Secret default/tls.*not found"):
        await provider.read()
    for data, problem in (
        ({"other": b"hunter2"}, "none of ca.crt"),
        ({"tls.key": b"hunter2"}, "both tls.crt and tls.key"),
        ({"tls.key": b"hunter2", "tls.crt": b"hunter2"}, "tls.key is not in PEM"),
    ):
        await put_secret(client, "tls", data)
        with pytest.raises(ProviderError, match=problem) as caught:
            await provider.read()
        assert "hunter2" not in str(caught.value)
